// A link to another view changes the address and lets Streamlit run again, where the browser would reload everything.
if (!window.rubricdbGo) {
  window.rubricdbGo = (address, inPlace) => {
    history[inPlace ? "replaceState" : "pushState"]({}, "", address);
    window.dispatchEvent(new PopStateEvent("popstate"));
    document.querySelector("[data-testid='stMain']")?.scrollTo(0, 0);
  };
  // A chat is drawn anew when a verdict on it arrives, and its folds stay as the reader left them.
  const folds = new Map();
  const placeOf = (fold) => {
    const message = fold.closest(".rdb-chat > div");
    const run = new URLSearchParams(location.search).get("run");
    const number = [...message.querySelectorAll("details")].indexOf(fold);
    return JSON.stringify([run, message.parentElement.dataset.rollout, message.id, number]);
  };
  const remember = ({ target }) => target.matches(".rdb-chat details") && folds.set(placeOf(target), target.open);
  const restore = (fold) => (fold.open = folds.get(placeOf(fold)) ?? fold.open);
  document.addEventListener("toggle", remember, true);
  new MutationObserver((changes) => {
    for (const node of changes.flatMap((change) => [...change.addedNodes]))
      if (node.isConnected) node.querySelectorAll?.(".rdb-chat details").forEach(restore);
  }).observe(document.body, { childList: true, subtree: true });
  // A citation unfolds its message, brings it into view and marks it.
  document.addEventListener("click", (event) => {
    const citation = event.target.closest?.("a.rdb-cite");
    if (!citation) return;
    event.preventDefault();
    const message = document.getElementById(citation.getAttribute("href").slice(1));
    if (!message) return citation.classList.add("rdb-nowhere");
    document.querySelector(".rdb-cited")?.classList.remove("rdb-cited");
    message.classList.add("rdb-cited");
    message.querySelectorAll("details").forEach((part) => (part.open = true));
    message.scrollIntoView();
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest?.(".rdb a[href^='/']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    window.rubricdbGo(link.getAttribute("href"));
  });
}
