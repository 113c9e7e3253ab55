// A conversation with the model, with the receipt under each answer.
import {postForEvents} from './api.js';
import {byId, html} from './dom.js';
import {receiptView} from './receipt.js';

const MAX_TOKENS = 512;

export function chatPanel() {
  const [log, input, send, model] = ['chat-log', 'chat-text', 'chat-send', 'chat-model'].map(byId);
  let history = [];
  let stopper = null;  // Set while an answer is coming.

  // Follows the end of the log, unless the reader has scrolled up.
  function write(parent, child) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    parent.append(child);
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  async function ask(content, signal) {
    const turns = history;  // Clear starts a new list, which this answer must not join.
    const question = {role: 'user', content};
    const answer = html('p', {class: 'answer', 'aria-busy': 'true'});
    log.append(html('p', {class: 'question'}, content), answer);
    log.scrollTop = log.scrollHeight;
    const body = {model: model.value, messages: [...turns, question], max_tokens: MAX_TOKENS, stream: true};
    try {
      for await (const chunk of postForEvents('v1/chat/completions', body, signal)) {
        write(answer, chunk.choices?.[0]?.delta.content ?? '');
        if (chunk.stats) write(log, receiptView(chunk.stats, {folded: true}));
        if (chunk.error) throw new Error(chunk.error.message);
      }
    } catch (error) {
      const remark =
          signal.aborted ? html('p', {class: 'quiet'}, 'Stopped.') : html('p', {class: 'error'}, error.message);
      if (answer.isConnected) write(log, remark);
    }
    answer.removeAttribute('aria-busy');
    if (answer.textContent) turns.push(question, {role: 'assistant', content: answer.textContent});
  }

  // Enter must not stop an answer, as it would by pressing the form's first button.
  input.addEventListener('keydown', event => {
    if (stopper && event.key === 'Enter') event.preventDefault();
    if (event.key === 'Escape') stopper?.abort();
  });
  byId('chat-form').addEventListener('submit', async event => {
    event.preventDefault();
    if (stopper) return stopper.abort();
    const content = input.value.trim();
    if (!content) return;
    input.value = '';
    stopper = new AbortController();
    send.textContent = 'Stop';
    await ask(content, stopper.signal);
    stopper = null;
    send.textContent = 'Send';
  });
  byId('chat-clear').addEventListener('click', () => {
    stopper?.abort();
    history = [];
    log.replaceChildren();
  });

  return ({chatModels: models}) => {
    input.disabled = send.disabled = models.length === 0;
    input.placeholder = input.disabled ? 'No model here generates text' : 'Ask something';
    model.hidden = models.length < 2;
    if (String(models) === String([...model.options].map(option => option.value))) return;
    model.replaceChildren(...models.map(name => html('option', {value: name}, name)));
  };
}
