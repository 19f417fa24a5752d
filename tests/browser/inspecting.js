// What test_every_page.py asks of each page. It is loaded beside axe, ahead of the page's own scripts.

async function graveViolations(thorough) {
  const rules = { "color-contrast": { enabled: thorough } };
  const { violations } = await axe.run({ preload: thorough, resultTypes: ["violations"], rules });
  return [...violations, ...(thorough ? [] : await contrastOfNewLooks())]
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id} in ${nodes.length}, such as ${nodes[0].target}: ${nodes[0].failureSummary}`);
}

// Contrast takes most of axe's time, so text is left out once its like has been judged on an earlier page.
async function contrastOfNewLooks() {
  const judged = new Set(JSON.parse(sessionStorage.judged ?? "[]"));
  // Text that axe passes over, such as a disabled button's, vouches only for its own kind of element.
  const kindOf = (element) => `${element.localName} ${element.getAttribute("class")} ${lookOf(element)}`;
  const isNew = (element) => hasText(element) && !judged.has(lookOf(element)) && !judged.has(kindOf(element));
  const fresh = [...document.body.querySelectorAll("*")].filter(isNew);
  if (!fresh.length) return [];
  const { passes, violations } = await axe.run(fresh, { runOnly: "color-contrast", elementRef: true, preload: false });
  const passed = passes.flatMap(({ nodes }) => nodes.map(({ element }) => lookOf(element)));
  sessionStorage.judged = JSON.stringify([...new Set([...judged, ...passed, ...fresh.map(kindOf)])]);
  return violations;
}

function hasText(element) {
  const isText = (node) => node.nodeType === Node.TEXT_NODE && node.data.trim();
  return (element.matches("input, select, textarea") || [...element.childNodes].some(isText)) && element.checkVisibility();
}

function lookOf(element) {
  const { color, fill, fontSize, fontWeight } = getComputedStyle(element);
  const look = [color, fill, fontSize, fontWeight];
  for (let below = element; below; below = below.parentElement) {
    const { backgroundColor, opacity } = getComputedStyle(below);
    if (backgroundColor !== "rgba(0, 0, 0, 0)" || opacity !== "1") look.push(backgroundColor, opacity);
  }
  return look.join();
}

// The panel clips what is too wide for it, so the document's own width would not tell.
function overflows() {
  return [...document.querySelectorAll("html, main")]
    .filter((box) => box.scrollWidth > box.clientWidth)
    .map((box) => `at ${innerWidth} px, <${box.localName}> is ${box.scrollWidth - box.clientWidth} px too wide`);
}

function otherTabs() {
  return [...document.querySelectorAll(".tabs a[href]:not([aria-current])")].map((tab) => tab.pathname + tab.search);
}

function isSettled() {
  return ["Live", undefined].includes(document.getElementById("liveness")?.textContent);
}

window.inspecting = { graveViolations, overflows, otherTabs, isSettled };
