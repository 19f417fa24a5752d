// Small improvements to controls on every page. All of these controls also work without JavaScript.

const exactly = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });

document.addEventListener("pointerover", ({ target }) => {
  if (target.matches("time")) target.title = exactly.format(new Date(target.dateTime));
});

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  // A click on the backdrop has the dialog itself as its target.
  if (target.matches("dialog")) target.close();
  document.querySelector(".toast.error")?.remove();
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-picks-all], [data-picks-none]");
  if (!button) return;
  const wanted = button.matches("[data-picks-all]");
  for (const box of document.querySelectorAll(wanted ? ".pickable:not([data-gone]) .pick input" : ".pick input")) {
    box.checked = wanted;
    for (const name of ["input", "change"]) box.dispatchEvent(new Event(name, { bubbles: true }));
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("select, [type=checkbox]") && target.form?.matches("[data-submits-itself]")) target.form.requestSubmit();
});

document.addEventListener("click", ({ target }) => {
  const verdict = target.closest(":is(.verdicts, .batch) summary")?.parentElement;
  const fields = "textarea, select, [type=text]";
  // On a busy page this runs late, and must not take the focus from a field that has been chosen meanwhile.
  const isTyping = () => verdict.contains(document.activeElement) && document.activeElement.matches(fields);
  if (verdict) setTimeout(() => verdict.open && !isTyping() && verdict.querySelector(fields)?.focus());
});

// While an edit of a call is not reviewed, Review changes stands in place of Approve. The server enforces the same.
document.addEventListener("input", ({ target }) => {
  const editor = target.closest(".approval:not([data-edited='']) .editor");
  if (!editor) return;
  const isEdited = (each) => (each.matches("option") ? each.selected !== each.defaultSelected : each.value !== each.defaultValue);
  if ([...editor.querySelectorAll("textarea, input, option")].some(isEdited)) target.form.setAttribute("data-edited", "since shown");
  else target.form.removeAttribute("data-edited");
});

// An ask's card may have come from another page than the one that shows it, so its link would lead there.
document.addEventListener("click", (event) => {
  if (!event.target.closest(".approval a[data-discards]")) return;
  event.preventDefault();
  location.reload();
});

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copies]");
  if (!button) return;
  const source = document.getElementById(button.dataset.copies);
  getSelection().selectAllChildren(source);
  // Over plain HTTP there is no clipboard object.
  const copied = await navigator.clipboard?.writeText(source.textContent).then(() => true, () => false);
  button.querySelector("span").textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
});

for (const failure of ["htmx:responseError", "htmx:sendError"]) {
  document.addEventListener(failure, ({ detail }) => {
    detail.target.textContent = "That didn't load. Reload the page and try again.";
  });
}

// A refused form's page is served at the URL that the form was posted to. Show the page's own URL instead.
if (location.pathname !== document.body.dataset.address.split("?")[0]) {
  history.replaceState(null, "", document.body.dataset.address);
}

// On a phone a row of tabs scrolls sideways, and the current one may start out of view.
for (const tab of document.querySelectorAll(".tabs > [aria-current]")) {
  const [row, box] = [tab.parentElement, tab].map((each) => each.getBoundingClientRect());
  if (box.right > row.right) tab.parentElement.scrollLeft += box.left - row.left - (row.width - box.width) / 2;
}
