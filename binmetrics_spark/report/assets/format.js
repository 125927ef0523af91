// Numbers that change with the slider, spelt as spelling.py and wording.py spell the others.

const UNDEFINED = "n/a";

function formatCount(value) {
  const isWhole = Number.isInteger(value) || value >= 1000;
  return value.toLocaleString("en-US", isWhole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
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
