// The evidence editor of templates/components/evidence.html: selecting a phrase and attaching it to a clause.
// Its state is the JSON in the form's `evidence` input. After setting that value, dispatch `change` on the input.

import { convertRangeToSpans, convertSpanToRange, findPhrase, findTextElement, getSpanText, resizeSpan } from "./field-text.js";

const PANEL_MARGIN_PX = 8;

const getElement = (id) => document.getElementById(id);
const input = getElement("evidence");
const { form } = input;
const root = document.querySelector(input.dataset.root);
const openButton = getElement("evidence-open");
const panel = getElement("evidence-panel");
const phraseInput = getElement("evidence-phrase");
const clauseSelect = getElement("evidence-clause");
const matchStatus = getElement("evidence-matches");

const readSpans = () => JSON.parse(input.value || "[]");
const listCheckboxes = () => [...form.elements].filter((control) => control.name === "clauses");
const listCitedCodes = () => listCheckboxes().filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value);
const restoreFocus = () => root.focus({ preventScroll: true });

let pendingSpans = []; // selected, but not yet attached to a clause
let matches = [];
let matchIndex = 0;
let isMouseDown = false;

function setHighlight(name, spans, priority) {
  const highlight = new Highlight(...spans.map((span) => convertSpanToRange(root, span)));
  highlight.priority = priority;
  CSS.highlights.set(name, highlight);
}

function writeSpans(spans) {
  input.value = spans.length ? JSON.stringify(spans) : "";
  renderSpans();
  input.dispatchEvent(new Event("input", { bubbles: true }));
}

function renderSpans() {
  const spans = readSpans();
  const chips = spans.map((span, index) => {
    const chip = getElement("evidence-chip").content.firstElementChild.cloneNode(true);
    chip.querySelector(".code").textContent = span.clause;
    chip.querySelector(".phrase").textContent = getSpanText(root, span);
    chip.addEventListener("click", () => {
      writeSpans(spans.toSpliced(index, 1));
      restoreFocus();
    });
    for (const type of ["pointerenter", "focus"]) chip.addEventListener(type, () => setHighlight("evidence-pending", [span], 1));
    for (const type of ["pointerleave", "blur"]) chip.addEventListener(type, () => setHighlight("evidence-pending", pendingSpans, 1));
    return chip;
  });
  getElement("evidence-list").replaceChildren(...chips);
  setHighlight("evidence", spans, 0);
  setHighlight("evidence-pending", pendingSpans, 1);
}

function setPendingSpans(spans) {
  pendingSpans = spans;
  setHighlight("evidence-pending", spans, 1);
}

// Shows the panel below `anchor`, or above it if there is no room. On a phone, the stylesheet docks it.
function openPanel(anchor) {
  if (panel.hidden) {
    const citedCodes = listCitedCodes();
    const codesWithoutSpan = citedCodes.filter((code) => !readSpans().some((span) => span.clause === code));
    clauseSelect.value = codesWithoutSpan[0] ?? (citedCodes.length === 1 ? citedCodes[0] : "");
    panel.hidden = false;
  }
  const { left, top, bottom } = anchor.getBoundingClientRect();
  const fitsBelow = bottom + panel.offsetHeight + 2 * PANEL_MARGIN_PX < innerHeight;
  const clamp = (offset, maximum) => `${Math.max(PANEL_MARGIN_PX, Math.min(offset, maximum - PANEL_MARGIN_PX))}px`;
  panel.style.setProperty("--left", clamp(left, innerWidth - panel.offsetWidth));
  panel.style.setProperty("--top", clamp(fitsBelow ? bottom + PANEL_MARGIN_PX : top - panel.offsetHeight - PANEL_MARGIN_PX, innerHeight - panel.offsetHeight));
}

function closePanel() {
  panel.hidden = true;
  phraseInput.value = matchStatus.textContent = "";
  matches = [];
  setPendingSpans([]);
}

function dismissPanel() {
  closePanel();
  getSelection().removeAllRanges();
  restoreFocus();
}

function captureSelection() {
  const selection = getSelection();
  if (isMouseDown || !selection.rangeCount || panel.contains(document.activeElement)) return;
  const range = selection.getRangeAt(0);
  if (!root.contains(selection.anchorNode)) return; // tapping the panel clears the selection, but must keep the phrase
  const spans = openButton.checkVisibility({ visibilityProperty: true }) ? convertRangeToSpans(root, range) : [];
  if (!spans.length) return closePanel();
  matches = [];
  matchStatus.textContent = "";
  phraseInput.value = spans.map((span) => getSpanText(root, span)).join(" ");
  setPendingSpans(spans);
  openPanel(range);
}

// Unfolds the text that has `span`, and scrolls to it.
function revealSpan(span) {
  const element = findTextElement(root, span);
  element.closest("details")?.toggleAttribute("open", true);
  element.parentElement.querySelector(":scope > .fold")?.toggleAttribute("open", true);
  element.scrollIntoView({ block: "nearest" });
  const { top, bottom } = convertSpanToRange(root, span).getBoundingClientRect();
  const scroller = element.closest(".bounded, .scroll");
  const viewport = scroller.getBoundingClientRect();
  if (top < viewport.top || bottom > viewport.bottom) scroller.scrollBy(0, top - viewport.top - viewport.height / 3);
}

function selectMatch(index) {
  matchIndex = matches.length ? (index + matches.length) % matches.length : 0;
  setPendingSpans(matches.slice(matchIndex, matchIndex + 1));
  if (matches.length) revealSpan(matches[matchIndex]);
  matchStatus.textContent = matches.length ? `${matchIndex + 1} / ${matches.length}` : phraseInput.value.trim() && matchStatus.dataset.noMatch;
}

// Returns `spans` with `newSpan`, joined to the spans of its clause that it touches, as the server would join them.
function mergeSpan(spans, newSpan) {
  const isJoined = (span) =>
    span.clause === newSpan.clause && span.field === newSpan.field && (span.turn ?? null) === newSpan.turn && span.start <= newSpan.end && newSpan.start <= span.end;
  const joined = [newSpan, ...spans.filter(isJoined)];
  const bounds = { start: Math.min(...joined.map((span) => span.start)), end: Math.max(...joined.map((span) => span.end)) };
  return [...spans.filter((span) => !isJoined(span)), { ...newSpan, ...bounds }];
}

function attachPendingSpans() {
  if (!pendingSpans.length) return phraseInput.focus();
  if (!clauseSelect.value) return clauseSelect.focus();
  const checkbox = listCheckboxes().find((candidate) => candidate.value === clauseSelect.value);
  if (!checkbox.checked) checkbox.click();
  writeSpans(pendingSpans.map((span) => ({ clause: checkbox.value, ...span })).reduce(mergeSpan, readSpans()));
  dismissPanel();
}

openButton.addEventListener("click", () => {
  if (!pendingSpans.length) openPanel(openButton);
  (pendingSpans.length ? clauseSelect : phraseInput).focus();
});
getElement("evidence-attach").addEventListener("click", attachPendingSpans);
getElement("evidence-cancel").addEventListener("click", dismissPanel);

phraseInput.addEventListener("input", () => {
  matches = findPhrase(root, phraseInput.value);
  selectMatch(0);
});

phraseInput.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  if (event.shiftKey && pendingSpans.length === 1) {
    setPendingSpans([resizeSpan(root, pendingSpans[0], step)]);
    phraseInput.value = getSpanText(root, pendingSpans[0]);
  } else if (matches.length) {
    selectMatch(matchIndex + step);
  }
});

// The panel is inside the form, but its keys must not submit the form or trigger the page's shortcuts.
panel.addEventListener("keydown", (event) => {
  event.stopPropagation();
  if (event.key === "Escape") dismissPanel();
  if (event.key !== "Enter" || event.target.matches("button")) return;
  event.preventDefault();
  if (!event.repeat) attachPendingSpans();
});
addEventListener("keydown", (event) => event.key === "Escape" && !panel.hidden && dismissPanel());

// The panel waits for the end of a drag, because under the pointer it would disturb the selection.
root.addEventListener("pointerdown", (event) => (isMouseDown = event.pointerType === "mouse" && event.button === 0));
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, () => {
    if (!isMouseDown) return;
    isMouseDown = false;
    captureSelection();
  });
}
document.addEventListener("selectionchange", captureSelection);

// Removing a citation removes its spans.
addEventListener("input", ({ target }) => {
  if (target.form === form && target.name === "clauses" && !target.checked) writeSpans(readSpans().filter((span) => span.clause !== target.value));
});

input.addEventListener("change", () => {
  closePanel();
  renderSpans();
});
renderSpans();
