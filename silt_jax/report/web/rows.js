// The images of a review, and their search and order.

const MIN_MASK_PERCENT = 0.05; // A lower bound on the mask area, so that fractions of an empty mask are finite.
const collator = new Intl.Collator(undefined, { numeric: true });

const normalizeText = (text) => text.normalize().toLowerCase();

/** Takes a row as `Review.describe_run` writes it. */
export function parseRow([id, key, extension, shadow, added, removed, doubt]) {
  const originalArea = Math.max(shadow - added + removed, MIN_MASK_PERCENT), name = id + extension;
  return {
    id, key, name, added, removed, doubt,
    changed: added + removed,
    addedFraction: added / originalArea,
    removedFraction: removed / originalArea,
    doubtFraction: doubt / originalArea,
    searchNames: [name, `${id}.png`].map(normalizeText), // The image's file and the mask's.
  };
}

export function sortRows(rows, order) {
  return [...rows].sort((a, b) => (order === "name" ? 0 : b[order] - a[order]) || collator.compare(a.id, b.id));
}

export function createMatcher(query) {
  const text = normalizeText(query.trim());
  return (row) => row.searchNames.some((name) => name.includes(text));
}

const formatMetric = (percent) => `${percent.toFixed(percent < 10 ? 1 : 0)}%`;

export function formatChange(row) {
  return `+${formatMetric(row.added)} −${formatMetric(row.removed)}`;
}

export function formatMetrics(row) {
  const removed = `${formatMetric(row.removed)} (${formatMetric(100 * row.removedFraction)} of the mask)`;
  return `Added ${formatMetric(row.added)}, removed ${removed}, doubt ${formatMetric(row.doubt)}`;
}
