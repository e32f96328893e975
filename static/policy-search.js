// Incremental search of the policy's clauses, and citing a clause with the arrow keys and Enter.

const searchInput = document.getElementById("policy-search");
const clauses = [...document.querySelectorAll("[data-clause]")];

// Normalizes case and character width, and converts katakana to hiragana.
const normalizeText = (text) =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[ァ-ヶ]/g, (kana) => String.fromCharCode(kana.charCodeAt(0) - 0x60));

const textsByClause = new Map(clauses.map((clause) => [clause, normalizeText(clause.textContent)]));
const getHeadingText = (clause) => normalizeText(clause.firstElementChild.textContent);
const getVisibleClauses = () => clauses.filter((clause) => !clause.hidden);
let activeClause = null;

function activateClause(clause) {
  for (const candidate of [activeClause, clause]) {
    candidate?.classList.toggle("active", candidate === clause);
    candidate?.querySelector("details")?.toggleAttribute("open", candidate === clause);
  }
  activeClause = clause ?? null;
  if (matchMedia("(hover: hover)").matches) activeClause?.scrollIntoView({ block: "nearest" });
  document.getElementById("policy-active").textContent = activeClause?.firstElementChild.textContent ?? "";
}

function* iterMatchRanges(clause, terms) {
  const walker = document.createTreeWalker(clause, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const text = normalizeText(node.data);
    if (text.length !== node.length) continue; // normalization changed the offsets
    for (const term of terms) {
      const start = text.indexOf(term);
      if (start < 0) continue;
      yield new StaticRange({ startContainer: node, startOffset: start, endContainer: node, endOffset: start + term.length });
    }
  }
}

function searchClauses() {
  const terms = normalizeText(searchInput.value).split(/\s+/).filter(Boolean);
  const hasAllTerms = (text) => terms.every((term) => text.includes(term));
  for (const clause of clauses) clause.hidden = !hasAllTerms(textsByClause.get(clause));
  for (const candidate of document.querySelectorAll("[data-hide-on-search]")) candidate.hidden = terms.length > 0;
  const visibleClauses = getVisibleClauses();
  document.getElementById("policy-none").hidden = visibleClauses.length > 0;
  CSS.highlights?.set("search-match", new Highlight(...visibleClauses.slice(0, 50).flatMap((clause) => [...iterMatchRanges(clause, terms)])));
  if (!searchInput.hasAttribute("data-cites")) return;
  const clauseWithCode = visibleClauses.find((clause) => normalizeText(clause.dataset.clause) === terms[0]);
  activateClause(terms.length ? (clauseWithCode ?? visibleClauses.find((clause) => hasAllTerms(getHeadingText(clause))) ?? visibleClauses[0]) : null);
}

export function clearSearch() {
  if (!searchInput?.value && !activeClause) return;
  searchInput.value = "";
  searchClauses();
}

searchInput?.addEventListener("input", searchClauses);

searchInput?.addEventListener("keydown", (event) => {
  if (!searchInput.hasAttribute("data-cites")) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    const visibleClauses = getVisibleClauses();
    activateClause(activeClause ? visibleClauses.at((visibleClauses.indexOf(activeClause) + step) % visibleClauses.length) : visibleClauses.at(Math.min(step, 0)));
  } else if (event.key === "Enter" && activeClause && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    const checkbox = activeClause.querySelector("[type=checkbox]");
    clearSearch();
    checkbox.click();
    if (checkbox.checked && !event.shiftKey) searchInput.dispatchEvent(new Event("cited", { bubbles: true }));
  } else if (event.key === "Escape") {
    clearSearch();
  }
});
