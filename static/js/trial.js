// In "Try on past runs", an estimate is taken away as soon as an option that it depends on is changed.

document.addEventListener("input", ({ target }) => {
  const bar = target.closest("[data-priced]") && target.form.querySelector(".trial-bar");
  if (!bar) return;
  bar.querySelector(".estimate")?.remove();
  bar.querySelector("[value=start]")?.remove();
  Object.assign(bar.querySelector("[value=estimate]"), { className: "button primary", textContent: "Estimate" });
});
