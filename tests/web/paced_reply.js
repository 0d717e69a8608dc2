// Runs in the page. It stands in for the server's stream, so that each frame gets the same number of tokens.
async ({ tokens, perFrame }) => {
  const work = { parsed: 0, mostParsed: 0, added: 0, frames: [] };
  const nextFrame = () => new Promise(requestAnimationFrame);
  const answer = () => [...document.querySelectorAll(".assistant > .markdown")].at(-1);
  const size = (node) => (node instanceof Element ? 1 + node.querySelectorAll("*").length : 0);

  let lastParsed = "";
  const { lex } = marked.Lexer.prototype;
  marked.Lexer.prototype.lex = function (source) {
    work.parsed += source.length;
    lastParsed = source;
    if (!work.streamed) work.mostParsed = Math.max(work.mostParsed, source.length);
    return lex.call(this, source);
  };
  const changes = new MutationObserver((records) => {
    const inAnswer = records.filter(({ target }) => target.closest(".markdown"));
    for (const { addedNodes } of inAnswer) for (const node of addedNodes) work.added += size(node);
  });
  changes.observe(document.getElementById("transcript"), { childList: true, subtree: true });

  let stream;
  const { fetch } = window;
  const asked = new Promise((resolve) => {
    window.fetch = async (path, options) => {
      if (!path.endsWith("completions")) return fetch(path, options);
      resolve();
      return new Response(new ReadableStream({ start: (controller) => (stream = controller) }));
    };
  });
  const box = document.getElementById("message");
  box.value = "Go on";
  box.dispatchEvent(new Event("input"));
  box.form.requestSubmit();
  await asked;

  const model = document.getElementById("model").value;
  const send = (text) => stream.enqueue(new TextEncoder().encode(text));
  const event = (choice, made) => {
    const usage = { prompt_tokens: 10, completion_tokens: made };
    return `data: ${JSON.stringify({ model, choices: [choice], usage })}\n\n`;
  };
  let last = await nextFrame();
  const frame = async () => work.frames.push(-last + (last = await nextFrame()));
  for (let at = 0; at < tokens.length; at += perFrame) {
    send(
      tokens
        .slice(at, at + perFrame)
        .map((content, i) => event({ delta: { content } }, at + i + 1))
        .join(""),
    );
    await frame();
  }
  // Until the page has caught up.
  const ending = (text) => text.replaceAll("\r", "").trimEnd().split("\n").slice(-2).join("\n");
  const end = ending(tokens.join(""));
  while (!lastParsed.trim() || !end.endsWith(ending(lastParsed))) await frame();
  work.streamed = answer().innerHTML;

  last = await nextFrame();
  send(event({ delta: {}, finish_reason: "stop" }, tokens.length) + "data: [DONE]\n\n");
  while (document.querySelector("[aria-busy=true]")) await frame();
  await frame();
  changes.disconnect();
  window.fetch = fetch;
  marked.Lexer.prototype.lex = lex;
  return { ...work, whole: answer().innerHTML, elements: size(answer()) };
};
