// The confusion matrix, the most confused pairs and the table of classes.

function createFilterButton(given, suggested, text, properties) {
  const onclick = () => setFilters({ given: getClassName(given), suggested: getClassName(suggested) });
  return createElement("button", { onclick, ...properties }, text);
}

function createMatrixCell(given, suggested, count, maxCount) {
  const text = count < 1e4 ? String(count || "") : `${Math.round(count / 1e3)}k`;
  const title = `${formatCount(count)} given ${getClassName(given)}, suggested ${getClassName(suggested)}`;
  const intensity = Math.sqrt(count / maxCount);
  const style = `background: rgb(43 108 176 / ${0.04 + 0.96 * intensity}); ${intensity > 0.65 ? "color: #fff" : ""}`;
  return createElement("td", {}, createFilterButton(given, suggested, text, { title, style, disabled: !count }));
}

function renderConfusions() {
  const { classes, counts } = data.matrix;
  const maxCount = Math.max(1, ...counts.flat());
  const createHeader = (name) => createElement("th", { title: name }, createElement("span", {}, name));
  const corner = createElement("th", {}, "given ↓ suggested →");
  ui.matrix.append(createElement("tr", {}, corner, ...classes.map(getClassName).map(createHeader)));
  classes.forEach((given, i) => {
    const cells = classes.map((suggested, j) => createMatrixCell(given, suggested, counts[i][j], maxCount));
    ui.matrix.append(createElement("tr", {}, createHeader(getClassName(given)), ...cells));
  });
  for (const [given, suggested, count] of data.pairs) {
    const text = `${formatCount(count)} labelled ${getClassName(given)} look like ${getClassName(suggested)}`;
    ui.pairs.append(createElement("li", {}, createFilterButton(given, suggested, text)));
  }
  for (const entry of [...data.classes].sort((a, b) => b.noise_rate - a.noise_rate)) {
    const rate = entry.noise_rate === null ? "not judged" : `${(100 * entry.noise_rate).toFixed(1)}%`;
    const button = createFilterButton(entry.index, -1, entry.label);
    const cells = [button, formatCount(entry.size), formatCount(entry.num_flagged), rate];
    ui.classes.append(createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell))));
  }
}
