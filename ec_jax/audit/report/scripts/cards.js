// A card shows one example and the buttons that answer a question about it. Its item is
// { row, question, alternative, note, heading, leakImage, showScore }, where `alternative` is the second label offered.

const MAX_CARD_VALUES = 14;

function renderExample(row, { expanded = false, leakImage, onclick } = {}) {
  const { image, text, values = [] } = data.cards[row] ?? {};
  const images = [image, leakImage].filter(Boolean).map((src) => createElement("img", { src, alt: manifest.ids[row] }));
  const shown = expanded ? values : values.slice(0, MAX_CARD_VALUES);
  const terms = shown.flatMap((value, i) => [createElement("dt", {}, data.columns[i]), createElement("dd", {}, value)]);
  if (shown.length < values.length) terms.push(createElement("dt", {}, `and ${values.length - shown.length} more`));
  return [
    image && createElement("div", { className: "images", onclick }, ...images),
    text && createElement("p", {}, text),
    terms.length && createElement("dl", {}, ...terms),
  ].filter(Boolean);
}

// `key` is the keyboard shortcut. The second click of a double click is ignored.
function createAnswerButton(key, ariaPressed, callback, ...content) {
  const onclick = (event) => event.detail > 1 || callback();
  const button = createElement("button", { ariaPressed, onclick }, ...content);
  button.dataset.key = key;
  return button;
}

const getChosenLabel = (row) => (getAnswer("label", row) ? getReviewedLabel(row) : undefined);

function renderLabelButtons({ row, alternative }, onAnswer) {
  const createLabelButton = (key, label, role) => {
    const content = [createElement("small", {}, role), createElement("b", {}, label || "no label")];
    const chooseLabel = () => onAnswer([makeLabelEdit(row, label)]);
    return createAnswerButton(key, getChosenLabel(row) === label, chooseLabel, ...content);
  };
  const role = flaggedRows.has(row) && alternative === getSuggestedLabel(row) ? "suggested" : "or";
  const givenButton = createLabelButton("1", getGivenLabel(row), "given");
  return [createDiv("choices", givenButton, alternative && createLabelButton("2", alternative, role))];
}

function renderVerdictButtons({ row, question }, onAnswer) {
  const buttons = data.answers.sample.filter(Boolean).map((answer) => {
    const chooseVerdict = () => onAnswer([{ question, row, answer }]);
    return createAnswerButton(answer[0], getAnswer(question, row) === answer, chooseVerdict, answer);
  });
  return [createElement("b", {}, getGivenLabel(row)), createDiv("choices", ...buttons)];
}

// Returns the Other, Remove and Clear buttons, which both questions have.
function renderCommonButtons({ row, question, alternative }, onAnswer) {
  const given = getGivenLabel(row);
  const chosen = getChosenLabel(row);
  // In the sample, a label edit also sets the verdict. Otherwise the row would count as skipped.
  const addVerdict = (edit, answer) => (question === "sample" ? [{ question, row, answer }, edit] : [edit]);
  const chooseLabel = (label) => onAnswer(addVerdict(makeLabelEdit(row, label), label === given ? "right" : "wrong"));
  const removeRow = () => onAnswer(addVerdict(makeRemoveEdit(row), getAnswer("sample", row) || "unsure"));
  const clearAnswer = () => applyEdits(addVerdict({ question: "label", row, answer: "" }, ""));

  const isOther = typeof chosen === "string" && (question === "sample" || ![given, alternative].includes(chosen));
  const otherButton = createAnswerButton("o", isOther, () => openPicker(chooseLabel), isOther ? chosen : "Other…");
  otherButton.onkeydown = (event) => {  // Typing on this button starts a search instead of triggering a shortcut.
    if (!/^\S$/u.test(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopPropagation();
    event.preventDefault();
    openPicker(chooseLabel, event.key);
  };
  const clearButton = createAnswerButton("delete", null, clearAnswer, "↺");
  Object.assign(clearButton, { title: "Clear", ariaLabel: "Clear", disabled: !getAnswer(question, row) });
  return createDiv("choices", otherButton, createAnswerButton("x", chosen === null, removeRow, "Remove"), clearButton);
}

// Fills `node` with the card of `item`. `onAnswer` receives a list of edits.
function renderCard(node, item, { onAnswer, onEnlarge, expanded = false }) {
  const { row, question, note, leakImage } = item;
  const { image, score } = data.cards[row] ?? {};
  const title = image ? manifest.ids[row] : `id ${manifest.ids[row]}`;
  const header = createDiv("card-header", createElement("button", { onclick: onEnlarge, title: "Enlarge" }, title));
  if (item.showScore && score !== undefined) {
    header.append(createElement("span", { className: "score" }, `${Math.min(99, Math.round(100 * score))}%`));
  }
  const parts = renderExample(row, { expanded, leakImage, onclick: onEnlarge });
  parts.splice(image ? 1 : 0, 0, header);
  if (note) parts.push(createElement("small", {}, note));
  const renderButtons = question === "label" ? renderLabelButtons : renderVerdictButtons;
  node.classList.toggle("answered", Boolean(getAnswer(question, row)));
  node.classList.toggle("removed", getReviewedLabel(row) === null);
  node.replaceChildren(...parts, ...renderButtons(item, onAnswer), renderCommonButtons(item, onAnswer));
  return node;
}
