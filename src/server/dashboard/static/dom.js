// Builds elements. A string child always becomes a text node: nothing here parses markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

export function byId(id) {
  return document.getElementById(id);
}

// Leaves an unchanged text alone, so that a selection survives and a screen reader does not repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function swatch(ink, label) {
  return html('span', {class: `swatch ${ink}`}, label);
}

// `inks` maps labels to inks.
export function legend(inks) {
  return html('p', {class: 'legend'}, ...Object.entries(inks).map(([label, ink]) => swatch(ink, label)));
}

// One large number, for a list of class "figures".
export function figure(ink, label, value) {
  return html('div', {}, html('dt', {}, swatch(ink, label)), html('dd', {}, value));
}

// Puts the content in a card. The function it returns shows a note in its place, or with '' the content again.
export function contentOrNote(card, ...children) {
  const content = html('div', {}, ...children);
  const note = html('p', {class: 'note', hidden: ''});
  card.append(content, note);
  return text => {
    setText(note, text);
    note.hidden = !text;
    content.hidden = Boolean(text);
  };
}
