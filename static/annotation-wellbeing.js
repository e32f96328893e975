// Well-being preferences: blurring an item until it is revealed, and break reminders.

import { storage } from "./goldset.js";

const WORK_PERIOD_KEY = "goldset:working";
const MIN_BREAK_MS = 5 * 60_000; // inactivity of this length counts as a break

const viewport = document.querySelector(".item-viewport");
const item = document.getElementById("item");
const revealButton = document.getElementById("reveal");
const breakDialog = document.getElementById("break");

export function setBlurred(isBlurred = true) {
  if (!revealButton) return;
  viewport.classList.toggle("blurred", isBlurred);
  // `inert` hides blurred text from screen readers too.
  item.firstElementChild.inert = isBlurred && viewport.closest(".blur-all") !== null;
}

// Called between items, so that it never interrupts input.
export function showBreakReminderIfDue() {
  if (!breakDialog) return;
  const now = Date.now();
  const { since, last } = storage.get(WORK_PERIOD_KEY) ?? { since: now, last: now };
  const hasRested = now - last > MIN_BREAK_MS;
  const isDue = !hasRested && now - since >= breakDialog.querySelector("[data-minutes]").dataset.minutes * 60_000;
  storage.set(WORK_PERIOD_KEY, { since: hasRested || isDue ? now : since, last: now });
  if (isDue) breakDialog.showModal();
}

export function recordActivity() {
  const workPeriod = breakDialog && storage.get(WORK_PERIOD_KEY);
  if (workPeriod && Date.now() - workPeriod.last <= MIN_BREAK_MS) storage.set(WORK_PERIOD_KEY, { ...workPeriod, last: Date.now() });
}

breakDialog?.addEventListener("close", () => storage.set(WORK_PERIOD_KEY, { since: Date.now(), last: Date.now() }));
revealButton?.addEventListener("click", () => {
  setBlurred(!viewport.classList.contains("blurred"));
  item.focus({ preventScroll: true });
});

// Zoom inline, because an image in a new tab would lose the blur and greyscale filters.
item.addEventListener("click", (event) => {
  const imageFrame = event.target.closest(".image-frame");
  if (!imageFrame) return;
  event.preventDefault();
  if (viewport.classList.contains("blurred")) setBlurred(false);
  else imageFrame.classList.toggle("zoomed");
  item.focus({ preventScroll: true });
});
