// Small comforts for controls that already work without script.

const REPEAT_MS = 5000;
const sentAt = new WeakMap();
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
    box.dispatchEvent(new Event("change", { bubbles: true }));
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits-itself] :is(select, [type=checkbox])")) target.form.requestSubmit();
});

document.addEventListener("click", ({ target }) => {
  const verdict = target.closest(":is(.verdicts, .batch) summary")?.parentElement;
  if (verdict) setTimeout(() => verdict.open && verdict.querySelector("textarea")?.focus());
});

// An edit that was typed and then put away is not what "Approve" sends, and the button has to say so.
document.addEventListener("input", ({ target }) => {
  if (target.matches(".editor textarea")) target.closest(".approval").toggleAttribute("data-edited", target.value !== target.defaultValue);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.submitter?.formMethod === "dialog") return;
  // The reply to a double click's first half would be thrown away, and it may be all that shows a secret.
  const isRepeat = form.matches("[data-once]") && event.timeStamp - sentAt.get(form) < REPEAT_MS;
  if (isRepeat || form.closest("[data-gone]")) event.preventDefault();
  else sentAt.set(form, event.timeStamp);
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

// A refused form is answered at the address that it was sent to, which may not be that of the page shown.
if (location.pathname !== document.body.dataset.address.split("?")[0]) {
  history.replaceState(null, "", document.body.dataset.address);
}

// On a phone a row of tabs scrolls sideways, and the current one may begin out of sight.
for (const tab of document.querySelectorAll(".tabs > [aria-current]")) {
  const [row, box] = [tab.parentElement, tab].map((each) => each.getBoundingClientRect());
  if (box.right > row.right) tab.parentElement.scrollLeft += box.left - row.left - (row.width - box.width) / 2;
}
