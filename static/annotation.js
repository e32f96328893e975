// The annotation page. One request saves an annotation and returns the next item, without a page load.

import { deleteDraft, restoreDraft, saveDraft } from "./annotation-drafts.js";
import { recordActivity, showBreakReminderIfDue, setBlurred } from "./annotation-wellbeing.js";
import { clearSearch } from "./policy-search.js";

const REQUEST_TIMEOUT_MS = 20_000;
const IMAGE_DECODE_TIMEOUT_MS = 300;
const HEARTBEAT_INTERVAL_MS = 25_000;
const ITEM_PADDING_PX = 16;
const MAX_IDLE_MS = 120_000; // longer inactivity adds only this much to the time spent on an item

const getElement = (id) => document.getElementById(id);
const form = getElement("annotation-form");
const item = getElement("item");
const statusMessage = getElement("status-message");
const errorBox = getElement("submit-error");
const scrollDownButton = getElement("scroll-down");
const progressBar = getElement("progress");
const { assignment, revision, rationale, evidence } = form.elements;
const config = form.dataset;
const isEditing = revision.value !== "0";
const touchDeviceQuery = matchMedia("(hover: none)");
const getSelectedLabel = () => form.querySelector("[name=label]:checked");
const getCitedClauses = () => [...document.querySelectorAll("[name=clauses]:checked")];
const getDraftSubject = () => (isEditing ? `${assignment.value}.${revision.value}` : item.firstElementChild.dataset.contentHash);
const getDraftKey = () => `${config.draftScope}:${getDraftSubject()}`;

let isSubmitting = false;
let retryRequest = null;
let elapsedSeconds = 0;
let lastActiveAt = performance.now();
let lastHeartbeatAt = performance.now();

function updateElapsedSeconds() {
  const now = performance.now();
  if (lastActiveAt !== null) elapsedSeconds += Math.min(now - lastActiveAt, MAX_IDLE_MS) / 1000;
  lastActiveAt = document.hidden ? null : now;
  return elapsedSeconds;
}

function showStatus(text, missingControl = null) {
  statusMessage.textContent = text;
  statusMessage.classList.toggle("warn", missingControl !== null);
  form.querySelector(".missing")?.classList.remove("missing");
  if (!missingControl) return;
  if (missingControl.matches("fieldset")) {
    missingControl.classList.add("missing");
    missingControl.scrollIntoView({ block: "nearest" });
    item.focus({ preventScroll: true });
  } else {
    focusControl(missingControl);
  }
}

// On a touch device, focusing the search input would open a keyboard that covers the clauses.
function focusControl(control) {
  if (control !== rationale && touchDeviceQuery.matches) control.scrollIntoView();
  else control.focus();
}

function isEvidenceMissing() {
  if (!getSelectedLabel().hasAttribute("data-needs-evidence") || !item.firstElementChild.hasAttribute("data-can-require-evidence")) return false;
  const spans = JSON.parse(evidence.value || "[]");
  return getCitedClauses().some((checkbox) => !spans.some((span) => span.clause === checkbox.value));
}

// Returns [message, control] for the first missing input, or null. The server repeats this validation.
function findMissingInput() {
  const rationaleText = rationale.value.trim();
  if (!getSelectedLabel()) return [config.needsLabel, getElement("label")];
  if (!getSelectedLabel().value) return rationaleText ? null : [config.needsNote, rationale];
  if (!form.elements.confidence.value) return [config.needsConfidence, getElement("confidence")];
  if (getSelectedLabel().hasAttribute("data-needs-clause") && !getCitedClauses().length) return [config.needsClause, getElement("policy-search")];
  if (isEvidenceMissing()) return [config.needsEvidence, getElement("evidence-open")];
  if (form.querySelector("[data-needs-reason]:checked") && !rationaleText) return [config.needsReason, rationale];
  return null;
}

function renderCitations() {
  const chips = getCitedClauses().map((checkbox) => {
    const chip = getElement("chip").content.firstElementChild.cloneNode(true);
    chip.querySelector("bdi").textContent = checkbox.value;
    chip.title = checkbox.parentElement.textContent.trim();
    chip.addEventListener("click", () => {
      checkbox.click();
      item.focus({ preventScroll: true });
    });
    return chip;
  });
  getElement("cited")?.replaceChildren(...chips);
}

function showError(message, recovery) {
  errorBox.querySelector("p").textContent = message;
  for (const control of errorBox.querySelectorAll("[data-recovery]")) control.hidden = control.dataset.recovery !== recovery;
  errorBox.hidden = false;
  showStatus("");
  errorBox.querySelector("[data-recovery]:not([hidden])").focus();
}

function postForm(url, body) {
  const headers = { Accept: "application/json" };
  return fetch(url, { method: "POST", body, headers, redirect: "manual", signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
}

// Posts the form to `url`. Returns the JSON response, or shows the error and returns null.
async function sendRequest(url) {
  const body = new URLSearchParams(new FormData(form));
  body.set("seconds", updateElapsedSeconds().toFixed(2));
  const response = await postForm(url, body).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (response?.ok && reply) return reply;
  const isSignedOut = response?.status === 401 || response?.type === "opaqueredirect";
  if (isSignedOut || reply?.error?.code === "stale_form") showError(config.signedOut, "sign-in");
  else if (!reply?.error) showError(config.unreachable, "retry");
  else if (reply.error.field === "rationale") showStatus(reply.error.message, rationale);
  else if (reply.error.field === "evidence" && evidence) showStatus(reply.error.message, getElement("evidence-open"));
  else showError(reply.error.message, response.status >= 500 ? "retry" : response.status === 422 ? "reload" : "next");
  return null;
}

async function submitForm(url, isSaving) {
  if (isSubmitting) return;
  form.ariaBusy = isSubmitting = true;
  errorBox.hidden = true;
  retryRequest = () => (isSaving ? saveAnnotation() : submitForm(url, false));
  const label = getSelectedLabel();
  const successText = !isSaving ? config.skipped : label.value ? `${config.saved} ${label.dataset.caption}` : config.asked;
  const reply = await sendRequest(url);
  if (reply) {
    if (isSaving) deleteDraft(getDraftKey());
    if (reply.redirect_url) return location.replace(reply.redirect_url);
    await showNextItem(reply);
    showStatus(successText);
    if (isSaving) updateProgress(progressBar.value + 1, Number(progressBar.dataset.left) - 1);
  }
  form.ariaBusy = isSubmitting = false;
}

function saveAnnotation() {
  const missingInput = findMissingInput();
  if (missingInput) showStatus(...missingInput);
  else submitForm(form.action, true);
}

async function showNextItem(next) {
  const container = document.createElement("div");
  container.innerHTML = next.html;
  const decodings = [...container.querySelectorAll("img")].map((image) => image.decode());
  if (decodings.length) await Promise.race([Promise.allSettled(decodings), new Promise((resolve) => setTimeout(resolve, IMAGE_DECODE_TIMEOUT_MS))]);
  item.replaceChildren(container.firstElementChild);
  form.reset();
  if (evidence) evidence.value = ""; // `reset` does not change a hidden input
  assignment.value = next.assignment;
  for (const notice of document.querySelectorAll("main > .notice")) notice.remove();
  clearSearch();
  item.scrollTo(0, 0);
  if (scrollY) scrollTo(0, 0);
  initializeItem();
}

function updateScrollDownButton() {
  scrollDownButton.hidden = item.scrollHeight - item.scrollTop - item.clientHeight <= ITEM_PADDING_PX;
}

const itemResizeObserver = new ResizeObserver(updateScrollDownButton);

function initializeItem() {
  itemResizeObserver.disconnect();
  for (const element of [item, item.firstElementChild]) itemResizeObserver.observe(element);
  setBlurred();
  const draft = restoreDraft(getDraftKey(), form);
  elapsedSeconds = draft?.seconds ?? 0;
  lastActiveAt = performance.now();
  renderCitations();
  evidence?.dispatchEvent(new Event("change"));
  item.focus({ preventScroll: true });
  showBreakReminderIfDue();
  return draft;
}

function updateProgress(doneCount, remainingCount) {
  progressBar.dataset.left = remainingCount = Math.max(remainingCount, 1);
  progressBar.max = doneCount + remainingCount;
  progressBar.value = doneCount;
  getElement("done-count").textContent = doneCount.toLocaleString("en");
  if (!("more" in progressBar.dataset)) getElement("remaining-count").textContent = remainingCount.toLocaleString("en");
}

// Renews the lease while the user is active, and refreshes the progress counts.
async function sendHeartbeat() {
  updateElapsedSeconds();
  if (isEditing || isSubmitting || performance.now() - lastHeartbeatAt < HEARTBEAT_INTERVAL_MS) return;
  lastHeartbeatAt = performance.now();
  recordActivity();
  const assignmentId = assignment.value;
  const body = new URLSearchParams({ csrf_token: form.elements.csrf_token.value, assignment: assignmentId });
  const progress = await postForm(config.heartbeatUrl, body)
    .then((response) => response.json())
    .catch(() => null);
  if (progress && !progress.error && !isSubmitting && assignmentId === assignment.value) updateProgress(progress.done, progress.left);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.submitter?.hasAttribute("formaction")) submitForm(event.submitter.formAction, false);
  else saveAnnotation();
});

// Enter saves from the rationale too. On a touch device it inserts a line break, since there is no Shift+Enter.
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || !event.target.matches("textarea, select")) return;
  if (event.target === rationale && touchDeviceQuery.matches) return;
  event.preventDefault();
  if (!event.repeat) saveAnnotation();
});

// Block input during a request, because the form is reset when the next item arrives.
for (const type of ["beforeinput", "click"]) {
  addEventListener(type, (event) => isSubmitting && event.target.form === form && event.preventDefault(), { capture: true });
}

addEventListener("input", (event) => {
  if (event.target.form !== form) return;
  saveDraft(getDraftKey(), form, updateElapsedSeconds());
  if (event.target.name === "clauses") renderCitations();
  if (statusMessage.matches(".warn")) showStatus("");
});

// Move focus off the select after a mouse selection, so that shortcuts work again.
form.elements.suggested_category.addEventListener("pointerdown", ({ target }) => {
  target.addEventListener("change", () => item.focus({ preventScroll: true }), { once: true });
});

item.addEventListener("scroll", updateScrollDownButton, { passive: true });
scrollDownButton.addEventListener("click", () => {
  item.scrollBy(0, item.clientHeight * 0.8);
  item.focus({ preventScroll: true });
});
getElement("cite")?.addEventListener("click", () => focusControl(getElement("policy-search")));
getElement("retry").addEventListener("click", () => retryRequest());
for (const link of form.querySelectorAll("[data-discards-draft]")) link.addEventListener("click", () => deleteDraft(getDraftKey()));
addEventListener("cited", () => rationale.focus());
document.addEventListener("visibilitychange", updateElapsedSeconds);
for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, sendHeartbeat, { passive: true });

if (initializeItem()) showStatus(config.restored);
