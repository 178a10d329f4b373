"use strict";

// Filters the list of replies. The filter is stored in the URL fragment alone, so every list has a
// URL, and Back restores the form and the list together. Without this script all replies are listed.
const form = document.getElementById("filters");
if (form) {
  const PAGE_SIZE = 25;
  const PREVIEW_LENGTH = 160;
  const FRAGMENT_PREFIX = "#reply-list?";
  const SCOPE_FIELDS = ["model", "evidence", "condition", "cell", "reply"];
  const moreButton = document.getElementById("more");
  const controls = Array.from(form.elements).filter((control) => control.name);
  const tasks = Array.from(document.querySelectorAll(".all-tasks > noscript"), (source) => ({
    source,
    ...JSON.parse(source.dataset.fields),
  }));
  let taskLimit = PAGE_SIZE;
  let lastEditedInput = null;

  const readFilter = () => Object.fromEntries(new URLSearchParams(location.hash.split(FRAGMENT_PREFIX)[1]));

  // The source is this page's own markup, in which all text is already escaped.
  const getElement = (task) => {
    if (!task.element) {
      const template = document.createElement("template");
      template.innerHTML = task.source.textContent;
      task.element = template.content.firstElementChild;
      let prompt = task.element.querySelector(".prompt");
      let index = 0;
      for (const node of task.element.querySelectorAll(".arm > .prompt-block, .reply")) {
        if (node.matches(".reply")) Object.assign(task.replies[index++], { node, prompt });
        else prompt = node.querySelector(".prompt");
      }
    }
    return task.element;
  };

  const containsText = (task, reply, text) => {
    task.markup ??= task.source.textContent.toLowerCase();
    // Searching the markup first avoids building the tasks that cannot match.
    if (!text.split(/[<>&'"]/).every((fragment) => task.markup.includes(fragment))) return false;
    const taskFields = getElement(task).querySelector(".task-fields");
    const nodes = [taskFields, reply.prompt, ...reply.node.querySelectorAll("pre")];
    return nodes.some((node) => node?.textContent.toLowerCase().includes(text));
  };

  const selectReplies = (task, filter) => {
    const { show, better, worse, figure, outcome, text } = filter;
    const rates = new Map(task.rates);
    let replies = task.replies.filter(
      (reply) =>
        SCOPE_FIELDS.every((name) => !filter[name] || reply[name] === filter[name]) &&
        (!figure || reply.figure.includes(figure)),
    );
    const matchesResult = (reply) =>
      (!outcome || reply.outcome === outcome) &&
      (!show || show === "disagreements" || reply.show.includes(show)) &&
      (!text || containsText(task, reply, text.toLowerCase()));
    if (show !== "disagreements" && !better && !worse) return replies.filter(matchesResult);

    // A disagreement is listed with both sides, even if only one of them matches the other filters.
    if (better && worse) replies = replies.filter(({ arm }) => arm === better || arm === worse);
    const values = replies.map(({ arm }) => rates.get(arm)).filter((rate) => rate !== undefined);
    const highRate = better ? rates.get(better) : Math.max(...values);
    const lowRate = worse ? rates.get(worse) : Math.min(...values);
    return highRate > lowRate && replies.some(matchesResult) ? replies : [];
  };

  const showTask = ({ task, replies }) => {
    const element = getElement(task);
    const summaries = element.querySelectorAll(".arm-summary");
    for (const reply of task.replies) {
      reply.node.hidden = !replies.includes(reply);
      reply.prompt.parentElement.hidden = !replies.some(({ prompt }) => prompt === reply.prompt);
    }
    element.querySelectorAll(".arm").forEach((arm, index) => {
      arm.hidden = summaries[index].hidden = !arm.querySelector(".reply:not([hidden])");
    });
    const { node } = replies.find((reply) => reply.node.querySelector(".failure")) ?? replies[0];
    const preview = node.querySelector(".reason") ?? node.querySelector(".answer");
    element.querySelector(".preview").textContent = preview.textContent.slice(0, PREVIEW_LENGTH);
    return element;
  };

  const formatCount = (count, singular, plural) => `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

  const renderList = () => {
    const filter = readFilter();
    const id = (filter.task ?? "").trim();
    const isExactId = tasks.some(({ task }) => task === id);
    const matches = tasks
      .filter(({ task }) => (isExactId ? task === id : task.includes(id)))
      .map((task) => ({ task, replies: selectReplies(task, filter) }))
      .filter(({ replies }) => replies.length);
    const elements = matches.slice(0, taskLimit).map(showTask);
    if (elements.length === 1) elements[0].open = true;
    document.querySelector(".matching-tasks").replaceChildren(...elements);
    moreButton.hidden = matches.length <= taskLimit;
    const replyCount = matches.reduce((sum, { replies }) => sum + replies.length, 0);
    form.querySelector("output").textContent =
      `${formatCount(replyCount, "reply", "replies")} to ${formatCount(matches.length, "task", "tasks")} on this page`;
  };

  const applyFragment = () => {
    const filter = readFilter();
    for (const control of controls) {
      const value = filter[control.name] ?? "";
      // A count can refer to replies that the page does not hold, and must then list none.
      if (control.options && !Array.from(control.options).some((option) => option.value === value)) {
        control.add(new Option(value, value));
      }
      control.value = value;
    }
    taskLimit = PAGE_SIZE;
    lastEditedInput = null;
    renderList();
    const target = document.getElementById(location.hash.slice(1).split("?")[0]);
    target?.scrollIntoView();
    if (location.hash.startsWith(FRAGMENT_PREFIX)) target.focus({ preventScroll: true });
  };

  // Consecutive keystrokes in one input share a history entry.
  const applyForm = (editedInput) => {
    const entries = controls.filter(({ value }) => value).map(({ name, value }) => [name, value]);
    const method = editedInput && editedInput === lastEditedInput ? "replaceState" : "pushState";
    history[method](null, "", FRAGMENT_PREFIX + new URLSearchParams(entries));
    lastEditedInput = editedInput;
    taskLimit = PAGE_SIZE;
    renderList();
  };

  form.addEventListener("input", ({ target }) => applyForm(target.matches("input") ? target : null));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    for (const control of controls) control.value = "";
    applyForm(null);
  });
  moreButton.addEventListener("click", () => {
    taskLimit *= 3;
    renderList();
  });
  // `popstate` also fires for a link to the current URL, which must scroll to the list again.
  addEventListener("popstate", applyFragment);
  for (const link of document.querySelectorAll("a[data-filter]")) link.href = FRAGMENT_PREFIX + link.dataset.filter;

  form.hidden = false;
  document.querySelector(".all-tasks").hidden = true;
  applyFragment();
}
