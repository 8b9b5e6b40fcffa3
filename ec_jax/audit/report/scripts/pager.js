// Renders the cards of the open tab one page at a time, and tracks the cursor: the card that receives key presses.

const PAGE_SIZE = 48;
const isAnswered = ({ question, row }) => Boolean(getAnswer(question, row));

function isCardVisible(node) {
  const { top, bottom, height } = node.getBoundingClientRect();
  const viewTop = Math.max(0, ui.toolbar.getBoundingClientRect().bottom);
  return Math.min(bottom, innerHeight) - Math.max(top, viewTop) >= 0.6 * Math.min(height, innerHeight - viewTop);
}

class CardPager {
  // Pagination stops at `breakIndex`, and continues beyond it only on request.
  constructor(container, items, breakIndex = items.length) {
    Object.assign(this, { container, items, breakIndex, nodes: [], renderedStates: [], cursor: 0 });
    const isWide = data.columns.length > 0 || items.some((item) => item.leakImage || data.cards[item.row]?.text);
    container.replaceChildren();
    container.classList.toggle("wide", isWide);
    this.appendCards(Math.min(PAGE_SIZE, breakIndex));
    const firstUnanswered = items.slice(0, Math.min(breakIndex, 20 * PAGE_SIZE)).findIndex((item) => !isAnswered(item));
    if (breakIndex > 0) this.setCursor(Math.max(0, firstUnanswered));
  }

  appendCards(endIndex) {
    for (let index = this.nodes.length; index < Math.min(endIndex, this.items.length); index++) {
      if (this.items[index].heading) this.container.append(createDiv("controls", ...this.items[index].heading));
      const node = createElement("div", { className: "card", tabIndex: -1 });
      node.onpointerdown = () => this.setCursor(index);
      this.nodes.push(node);
      this.container.append(node);
    }
    ui.showMore.hidden = this.nodes.length === this.items.length;
    ui.showMore.textContent = this.nodes.length === this.breakIndex ? "Read on past the flagged rows" : "Show more";
    this.refreshCards();
  }

  appendPage() {
    const count = this.nodes.length;
    this.appendCards(Math.min(count + PAGE_SIZE, count < this.breakIndex ? this.breakIndex : Infinity));
  }

  // Rerenders the cards whose answers have changed. No card moves, so a second click cannot hit another card.
  refreshCards() {
    this.nodes.forEach((node, index) => {
      const { row } = this.items[index];
      const state = JSON.stringify([getAnswer("label", row), getAnswer("sample", row), getReviewedLabel(row)]);
      if (state === this.renderedStates[index]) return;
      this.renderedStates[index] = state;
      const hadFocus = node.contains(document.activeElement);
      const onAnswer = (edits) => this.submitAnswer(index, edits);
      renderCard(node, this.items[index], { onAnswer, onEnlarge: () => this.enlargeCard(index) });
      if (hadFocus) node.focus({ preventScroll: true });
    });
    if (ui.viewer.open && this.nodes[this.cursor]) this.enlargeCard(this.cursor);
  }

  setCursor(index) {
    if (index < 0 || index >= this.items.length) return;
    this.nodes[this.cursor]?.classList.remove("current");
    this.cursor = index;
    while (this.nodes.length <= index) this.appendPage();
    this.nodes[index].classList.add("current");
  }

  scrollToCard(index) {
    this.setCursor(index);
    this.nodes[this.cursor]?.scrollIntoView({ block: "nearest" });
    if (ui.viewer.open) this.enlargeCard(this.cursor);
    else this.nodes[this.cursor]?.focus({ preventScroll: true });
  }

  // Applies `edits` and advances the cursor to the next unanswered card. A click on a card does not scroll the page.
  submitAnswer(index, edits) {
    const shouldScroll = this.usesKeyboard || ui.viewer.open;
    applyEdits(edits);
    const next = this.items.findIndex((item, i) => i > index && !isAnswered(item));
    if (shouldScroll) this.scrollToCard(next < 0 ? index : next);
    else this.setCursor(next < this.nodes.length ? next : index);
  }

  enlargeCard(index) {
    this.setCursor(index);
    openViewer(this.items[index], (edits) => this.submitAnswer(index, edits));
  }

  // Returns whether the current card has a button for `key`. Clicks it, or moves the cursor into view if it is not.
  handleShortcut(key) {
    const card = ui.viewer.open ? ui.viewer.querySelector(".card") : this.nodes[this.cursor];
    const button = [...(card?.querySelectorAll("[data-key]") ?? [])].find((node) => node.dataset.key === key);
    if (button && !ui.viewer.open && !isCardVisible(card)) {
      const visibleIndex = this.nodes.findIndex((node, i) => !isAnswered(this.items[i]) && isCardVisible(node));
      this.scrollToCard(visibleIndex < 0 ? this.cursor : visibleIndex);
    } else {
      button?.click();
    }
    return Boolean(button);
  }
}
