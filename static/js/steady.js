// Puts a live fragment in place. Rows hold still while someone may be aiming at one, and a button says what is new.

import { morph } from "./morph.js";

const latest = new WeakMap();

export function update(target, fresh) {
  const isList = target.matches(".steady");
  if (isList) latest.set(target, fresh);
  apply(target, fresh, isList && isAimedAt(target));
}

function apply(target, fresh, holdRows) {
  const held = morph(target, fresh, holdRows);
  htmx.process(target);
  const news = target.querySelector(":scope > .news");
  if (news) Object.assign(news, { hidden: !held, textContent: `${held} new` });
}

function isAimedAt(list) {
  // Nothing tells where a finger is about to land.
  return matchMedia("(hover: none)").matches || list.matches(":hover, :has([data-rows] :focus, .pick :checked, details[open])");
}

function release(list) {
  if (latest.has(list)) apply(list, latest.get(list), false);
}

for (const list of document.querySelectorAll(".steady")) {
  const releaseIfFree = () => setTimeout(() => isAimedAt(list) || release(list));
  list.addEventListener("pointerleave", releaseIfFree);
  list.addEventListener("focusout", releaseIfFree);
  list.addEventListener("change", releaseIfFree);
  list.addEventListener("click", ({ target }) => target.closest(".news") && release(list));
}
