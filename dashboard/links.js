// A link to another view changes the address and lets Streamlit run again, where the browser would reload everything.
if (!window.rubricdbLinks) {
  window.rubricdbLinks = true;
  document.addEventListener("click", (event) => {
    const link = event.target.closest?.(".rdb a[href^='?']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState({}, "", link.getAttribute("href"));
    window.dispatchEvent(new PopStateEvent("popstate"));
    document.querySelector("[data-testid='stMain']")?.scrollTo(0, 0);
  });
}
