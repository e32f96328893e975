// Conversion between DOM ranges and spans: {field, turn, start, end}, in code points of the stored text.
// The text nodes of a `[data-field]` element add up to that text. See templates/components/item.html.

const MAX_MATCH_COUNT = 200;
const graphemeSegmenter = new Intl.Segmenter(undefined, { granularity: "grapheme" });
const wordSegmenter = new Intl.Segmenter(undefined, { granularity: "word" });

const listTextElements = (root) => [...root.querySelectorAll("[data-field]")];
const getTurn = (element) => ("turn" in element.dataset ? Number(element.dataset.turn) : null);
const toUtf16Offset = (text, codePointOffset) => [...text].slice(0, codePointOffset).join("").length;
const normalizeText = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ");

// `start` and `end` are UTF-16 offsets in the text of `element`.
function createSpan(element, start, end) {
  const countCodePoints = (offset) => [...element.textContent.slice(0, offset)].length;
  return { field: element.dataset.field, turn: getTurn(element), start: countCodePoints(start), end: countCodePoints(end) };
}

export function findTextElement(root, span) {
  return listTextElements(root).find((element) => element.dataset.field === span.field && getTurn(element) === (span.turn ?? null));
}

export const getSpanText = (root, span) => [...(findTextElement(root, span)?.textContent ?? "")].slice(span.start, span.end).join("");

// Returns a span for each field or turn that `range` covers, without surrounding white space.
export function convertRangeToSpans(root, range) {
  return listTextElements(root).flatMap((element) => {
    if (!range.intersectsNode(element) || !element.checkVisibility()) return [];
    const measureOffset = (node, offset) => {
      const prefix = new Range();
      prefix.setStart(element, 0);
      prefix.setEnd(node, offset);
      return prefix.toString().length;
    };
    const text = element.textContent;
    const start = element.contains(range.startContainer) ? measureOffset(range.startContainer, range.startOffset) : 0;
    const end = element.contains(range.endContainer) ? measureOffset(range.endContainer, range.endOffset) : text.length;
    const phrase = text.slice(start, end);
    return phrase.trim() ? [createSpan(element, end - phrase.trimStart().length, start + phrase.trimEnd().length)] : [];
  });
}

export function convertSpanToRange(root, span) {
  const range = new Range();
  const element = findTextElement(root, span);
  if (!element) return range;
  const [start, end] = [span.start, span.end].map((offset) => toUtf16Offset(element.textContent, offset));
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let offset = 0; walker.nextNode() && offset < end; offset += walker.currentNode.length) {
    const node = walker.currentNode;
    if (offset <= start) range.setStart(node, Math.min(start - offset, node.length));
    range.setEnd(node, Math.min(end - offset, node.length));
  }
  return range;
}

// Returns the normalized text of `element`, and the original offsets of the grapheme at each of its indexes.
function buildSearchIndex(element) {
  const index = { text: "", starts: [], ends: [] };
  let previous = "";
  for (const { segment, index: start } of graphemeSegmenter.segment(element.textContent)) {
    const normalized = normalizeText(segment);
    if (normalized === " " && previous === " ") continue;
    index.text += previous = normalized;
    for (let count = 0; count < normalized.length; count++) {
      index.starts.push(start);
      index.ends.push(start + segment.length);
    }
  }
  return index;
}

const searchIndexes = new WeakMap();

// Returns the occurrences of `phrase` as whole graphemes, ignoring case, character width and the kind of white space.
export function findPhrase(root, phrase) {
  const query = normalizeText(phrase).trim();
  const spans = [];
  for (const element of query ? listTextElements(root) : []) {
    if (!searchIndexes.has(element)) searchIndexes.set(element, buildSearchIndex(element));
    const { text, starts, ends } = searchIndexes.get(element);
    for (let index = text.indexOf(query); index >= 0 && spans.length < MAX_MATCH_COUNT; index = text.indexOf(query, index + query.length)) {
      spans.push(createSpan(element, starts[index], ends[index + query.length - 1]));
    }
  }
  return spans;
}

// Returns `span` with its end moved to the next word boundary if `step` is 1, or to the previous one if it is -1.
export function resizeSpan(root, span, step) {
  const element = findTextElement(root, span);
  const [start, end] = [span.start, span.end].map((offset) => toUtf16Offset(element.textContent, offset));
  const wordEnds = [...wordSegmenter.segment(element.textContent)].filter(({ segment }) => segment.trim()).map(({ segment, index }) => index + segment.length);
  const newEnd = step > 0 ? wordEnds.find((offset) => offset > end) : wordEnds.findLast((offset) => start < offset && offset < end);
  return createSpan(element, start, newEnd ?? end);
}
