// Polls a job's progress, then loads its result page or starts its download.

const panel = document.querySelector("[data-progress]");

async function pollProgress() {
  const response = await fetch(panel.dataset.progress, { redirect: "manual" }).catch(() => null);
  const isOffline = !response || response.status >= 500;
  document.getElementById("offline").hidden = !isOffline;
  if (!isOffline && response.status !== 200) return location.replace("?watched");
  if (!isOffline) panel.innerHTML = await response.text().catch(() => panel.innerHTML);
  setTimeout(pollProgress, isOffline || document.hidden ? 3000 : 500);
}

if (panel) setTimeout(pollProgress, 500);

const downloadLink = document.querySelector("[data-start]");
if (downloadLink) {
  history.replaceState(null, "", location.pathname);
  downloadLink.click();
}
