// The chart in docs/performance.md: CPU per call, as bars on one scale.

const GROUPS = { selling: "Selling a call", buying: "Buying a call", relaying: "Relaying a free call" };
const [WIDTH, LABELS, LONGEST, LINE] = [760, 160, 500, 26];

/** @param {Record<string, Record<string, Record<string, number>>>} parts */
export function chart(parts) {
  const groups = Object.entries(GROUPS).map(([part, title]) => ({ title, rows: Object.entries(parts[part] ?? {}) }));
  const most = Math.max(...groups.flatMap(({ rows }) => rows.map(([, row]) => row.cpuMicros)));
  const shapes = [];
  let y = 0;
  for (const { title, rows } of groups) {
    shapes.push(`<text x="16" y="${(y += LINE + 8)}" font-weight="600">${title}, CPU time</text>`);
    for (const [name, { cpuMicros }] of rows) {
      const [length, fill] = [
        Math.round((cpuMicros / most) * LONGEST),
        name.startsWith("Bursar") ? "#0b6e4f" : "#9aa5b1",
      ];
      shapes.push(
        `<text x="${LABELS - 10}" y="${(y += LINE)}" text-anchor="end">${name}</text>`,
        `<rect x="${LABELS}" y="${y - 14}" width="${length}" height="18" rx="2" fill="${fill}"/>`,
        `<text x="${LABELS + length + 8}" y="${y}">${Math.round(cpuMicros).toLocaleString("en")} µs</text>`,
      );
    }
  }
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${y + 20}" font-family="sans-serif" font-size="14" fill="#1f2933">`,
    `<rect width="100%" height="100%" fill="#fff"/>`,
    ...shapes,
    "</svg>\n",
  ].join("\n");
}
