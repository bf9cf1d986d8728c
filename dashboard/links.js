// A link to another view changes the address and lets Streamlit run again, where the browser would reload everything.
if (!window.rubricdbGo) {
  window.rubricdbGo = (address, inPlace) => {
    history[inPlace ? "replaceState" : "pushState"]({}, "", address);
    window.dispatchEvent(new PopStateEvent("popstate"));
    document.querySelector("[data-testid='stMain']")?.scrollTo(0, 0);
  };
  document.addEventListener("click", (event) => {
    const link = event.target.closest?.(".rdb a[href^='/']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    window.rubricdbGo(link.getAttribute("href"));
  });
}
