// The dialog that searches all classes. Only Enter or a click selects one.

const MAX_CANDIDATES = 100;
let onLabelPicked;

function renderCandidates() {
  const query = ui.search.value.trim();
  const lowerQuery = query.toLowerCase();
  const rankName = (name) =>
    [name === query, name.toLowerCase() === lowerQuery, name.toLowerCase().startsWith(lowerQuery), true].indexOf(true);
  const names = manifest.classes.filter((name) => name.toLowerCase().includes(lowerQuery));
  const buttons = names.sort((a, b) => rankName(a) - rankName(b)).slice(0, MAX_CANDIDATES).map((name, index) => {
    const onclick = (event) => {
      if (event.detail > 1) return;  // The second click of a double click on the button that opened the dialog.
      ui.picker.close();
      onLabelPicked(name);
    };
    return createElement("button", { className: query && !index ? "primary" : "", onclick }, name);
  });
  ui.candidates.replaceChildren(...(buttons.length ? buttons : ["No class has such a name."]));
}

function openPicker(callback, query = "") {
  onLabelPicked = callback;
  ui.search.value = query;
  renderCandidates();
  ui.picker.showModal();
  ui.search.setSelectionRange(query.length, query.length);
}

ui.search.oninput = renderCandidates;
ui.search.onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  ui.candidates.querySelector(".primary")?.click();
};
ui.pickerClose.onclick = () => ui.picker.close();
