// Numbers that change with a choice, spelt as spelling.py and wording.py spell the others.

const UNDEFINED = "n/a";
const PROVISIONAL = "These figures are provisional until more labels arrive.";
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const FRACTIONAL = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

function formatCount(value) {
  return (Number.isInteger(value) || value >= 1000 ? WHOLE : FRACTIONAL).format(value);
}

function formatPercent(share) {
  if (share === null) return UNDEFINED;
  const gap = Math.min(Math.abs(share), Math.abs(1 - share)) * 100;
  const decimals = gap < 1e-10 ? 0 : Math.min(Math.max(1, 1 - Math.floor(Math.log10(gap) + 0.003)), 8);
  return `${(share * 100).toFixed(decimals)}%`;
}

function formatDecimal(value) {
  if (value === null) return UNDEFINED;
  return value !== 0 && Math.abs(value) < 0.01 ? String(Number(value.toPrecision(3))) : value.toFixed(3);
}

// Empty where an end is unknown.
function formatRange(format, lower, upper) {
  return (lower ?? null) === null || (upper ?? null) === null ? "" : [...new Set([lower, upper].map(format))].join(" to ");
}
