// Renders the report's three views from its embedded JSON. It creates elements and text nodes, and never parses HTML.
"use strict";
const getElement = id => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const {nouns} = data;

// Formatting

const capitalize = text => text[0].toUpperCase() + text.slice(1);
const formatCount = value => value.toLocaleString("en");
const formatPercent = (value, digits = 1) => `${(100 * value).toFixed(digits)}%`;
const formatRange = ([low, high], digits = 1) => `${(100 * low).toFixed(digits)}–${formatPercent(high, digits)}`;
const FORMATTERS = {count: formatCount, percent: formatPercent, range: formatRange, text: String};

/** Return the words of `text`, without case, accents or punctuation. */
function splitWords(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
}

/** Return the text that a search looks in. Each field is one token, so "waterlily" finds "Water Lily". */
const buildSearchText = (...fields) => fields.map(field => splitWords(field).join("")).join(" ");

// Rows

const decodeRow = (type, values) => Object.fromEntries(data.fields[type].map((field, index) => [field, values[index]]));

function decodeTable([encodedColumns, encodedRows]) {
  const columns = encodedColumns.map(values => decodeRow("ReportColumn", values));
  const rows = encodedRows.map(values => decodeRow("TableRow", values));
  for (const row of rows) {
    row.values = Object.fromEntries(columns.map((column, index) => [column.key, row.values[index]]));
    row.searchText = buildSearchText(row.name, row.detail);
  }
  return {columns, rows, rowsByIndex: new Map(rows.map(row => [row.entity_index, row]))};
}

const groupTable = decodeTable(data.groups);
const sampleTable = decodeTable(data.samples);
const getGroup = index => groupTable.rowsByIndex.get(index);
const getSample = index => sampleTable.rowsByIndex.get(index);

const targets = data.targets.map(values => decodeRow("TargetRow", values));
for (const target of targets) {
  target.matches = target.matches.map(values => decodeRow("MatchRow", values));
  target.shares = target.shares.map(values => decodeRow("ShareRow", values));
  target.searchText = [
    buildSearchText(target.name, target.prompt, target.checksum),
    ...target.related_groups.map(index => getGroup(index).searchText),
    ...target.matches.map(match => getSample(match.sample_index).searchText),
  ].join(" ");
}

// State. It is stored only in the URL's fragment, as query parameters.

const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const encodeState = state => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => (value ?? "") !== ""))}`;

/** Store `fragment` as a new history entry, or in place of the current one, and render it. */
function navigate(fragment, {replace = false} = {}) {
  // An absolute URL, because a relative one in an iframe's `srcdoc` resolves against the parent document.
  history[replace ? "replaceState" : "pushState"](null, "", location.href.split("#")[0] + fragment);
  render();
}

/** Return the name and the test of the one target, group or sample that `state` is restricted to, or null. */
function getScope(state) {
  const [targetIndex, groupIndex, sampleIndex] = [state.target, state.group, state.sample].map(Number);
  const target = targets.find(row => row.target_index === targetIndex);
  if (target) return {name: target.name, includes: row => row === target};
  if (getGroup(groupIndex)) {
    return {name: getGroup(groupIndex).name, includes: row => row.related_groups.includes(groupIndex)};
  }
  if (getSample(sampleIndex)) {
    const includes = row => row.matches.some(match => match.sample_index === sampleIndex);
    return {name: getSample(sampleIndex).name, includes};
  }
  return null;
}

// Elements

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const createLink = (state, text) => createElement("a", {href: encodeState(state)}, text);
const createNote = (...children) => createElement("p", {className: "small"}, children);

function createFrame(src, outline, alt) {
  if (!src) return null;
  const frame = createElement("span", {className: "frame"}, createElement("img", {src, alt}));
  if (outline) {
    const [viewBox, path] = outline;
    const svg = frame.appendChild(getElement("outline").content.firstChild.cloneNode(true));
    svg.setAttribute("viewBox", viewBox);
    svg.firstChild.setAttribute("d", path);
  }
  return frame;
}

// One target

function createMatchFigure(target, match, isFlagged) {
  const sample = getSample(match.sample_index);
  const role = isFlagged ? data.verdicts[target.verdict].match_caption : `Match ${match.rank}`;
  const aspect = target.verdict === "near copy" ? "" : data.aspect_captions[match.aspect];
  return createElement("figure", {className: isFlagged ? "flagged" : ""},
    createFrame(data.thumbnails.samples[match.sample_index], match.outline, sample.name),
    createElement("figcaption", {},
      createElement("b", {}, `${role}: `, createLink({sample: match.sample_index}, sample.name)),
      createElement("div", {}, sample.detail),
      aspect && createElement("i", {}, aspect)));
}

function createShareItem({group_index, share, low, high, share_without_name}) {
  const group = getGroup(group_index);
  const notes = [];
  if (formatRange([low, high], 0) !== formatRange([share, share], 0)) {
    notes.push(`95% range ${formatRange([low, high], 0)}`);
  }
  if (!data.has_posteriors) notes.push(`has ${formatPercent(group.values.corpus)} of all ${nouns.samples}`);
  if (share_without_name !== null) {
    notes.push(`rests on the name: the ${nouns.samples} alone give ${formatPercent(share_without_name, 0)}`);
  }
  const suffix = notes.length ? ` (${notes.join("; ")}). ` : ". ";
  return [createElement("b", {}, createLink({group: group_index}, group.name), ` ${formatPercent(share, 0)}`), suffix];
}

function createShareList(target) {
  const remainder = 1 - target.shares.reduce((sum, {share}) => sum + share, 0);
  const remainderLabel = data.has_posteriors ? "Anyone else, or nobody" : "Anyone else";
  return createElement("p", {className: "shares"},
    target.shares.length && ["Shares: ", target.shares.map(createShareItem)],
    target.shares.length && remainder >= 0.01 && `${remainderLabel}: ${formatPercent(remainder, 0)}. `,
    target.origin && `Likely origin: ${target.origin}. `,
    target.share_note && createElement("span", {className: "small"}, target.share_note));
}

function createDetails(target) {
  const createRow = (tag, label, values) => createElement("tr", {},
    createElement(tag, {}, label), values.map(value => createElement(tag, {className: "count"}, String(value ?? "–"))));
  const rows = target.matches.filter(match => match.rank).sort((left, right) => left.rank - right.rank)
    .map(match => createRow("td", `${match.rank}. ${getSample(match.sample_index).name}`, match.scores));
  const table = createElement("table", {}, createRow("th", "Match", data.score_headings), rows);
  return createElement("details", {},
    createElement("summary", {}, "Details"),
    createElement("div", {className: "scroll"}, table),
    target.p_value !== null && createNote(
      `The p-value is ${target.p_value}: an unrelated ${nouns.target} would come this close at most that often.`),
    target.verdict === "style match" && createNote(`It was compared with ${data.background}.`),
    target.checksum && createNote(`The file's SHA-256 starts with ${target.checksum}.`));
}

function createCard(target) {
  const {badge, definition} = data.verdicts[target.verdict];
  const frame = createFrame(data.thumbnails.targets[target.target_index], target.outline, target.name);
  const promptNames = target.prompt_groups.map(index => getGroup(index).name).join(" and ");
  const statement = target.statement || `${definition} The nearest ${nouns.samples} are shown all the same.`;
  return createElement("article", {tabIndex: -1},
    createElement("h3", {}, createLink({target: target.target_index}, target.name), " ",
      createElement("span", {className: `badge ${badge}`}, target.verdict)),
    createElement("p", {}, `${statement} ${target.matches[0].copy_evidence}`),
    createElement("div", {className: "gallery strip"},
      frame && createElement("figure", {className: "target"}, frame,
        createElement("figcaption", {}, createElement("b", {}, `The ${nouns.target} in question`))),
      target.matches.map((match, index) => createMatchFigure(target, match, index < target.flagged_match_count))),
    createShareList(target),
    promptNames && createElement("p", {}, createElement("b", {}, `The prompt names ${promptNames}.`)),
    target.prompt && createNote(`Prompt: “${target.prompt}”`),
    target.path_sentence_indices.length && createNote(
      target.path_sentence_indices.map(index => data.path_sentences[index]).join(" ")),
    createDetails(target));
}

// Views. Each has its rows, its sort orders (the default first), its verdict filters, and a function that renders it.

const collator = new Intl.Collator("en", {numeric: true});
const NAME_ORDER = {label: "Name", compare: (left, right) => collator.compare(left.name, right.name)};

function createDescendingOrder(label, getValue) {
  return {label, compare: (left, right, state) => getValue(right, state) - getValue(left, state)};
}

/** Return the share of the group in `state`, or else the target's largest share. */
function getShare(target, state) {
  const isSelected = share => state.group === undefined || share.group_index === Number(state.group);
  return target.shares.find(isSelected)?.share ?? 0;
}

/** Return how strongly `target` points to the group or sample in `state`. Ties keep the order of evidence. */
function computeRelevance(target, state) {
  if (state.sample) return -target.matches.findIndex(match => match.sample_index === Number(state.sample));
  if (!state.group) return 0;
  const isNamedIn = groups => groups.includes(Number(state.group));
  return 4 * isNamedIn(target.verdict_groups) + 2 * isNamedIn(target.prompt_groups) + getShare(target, state);
}

function createTargetView() {
  const orders = {evidence: createDescendingOrder("Strongest evidence", computeRelevance), name: NAME_ORDER};
  if (targets.some(target => target.shares.length)) orders.share = createDescendingOrder("Largest share", getShare);
  const verdicts = new Set(targets.map(target => target.verdict));
  const filters = Object.fromEntries([...verdicts].map(verdict => [verdict, target => target.verdict === verdict]));
  const renderRows = rows => rows.map(createCard);
  return {role: "target", rows: targets, orders, filters, pageSize: 20, maxPrintCount: 200, renderRows};
}

function createTableHeading(key, label, className, orders, state) {
  const direction = key === "name" ? "ascending" : "descending";
  const link = key in orders && Object.assign(createLink({...state, sort: key}, label), {id: `sort-${key}`});
  return createElement("th", {className, ariaSort: state.sort === key ? direction : null}, link || label);
}

function createTableRow(role, columns, row) {
  const name = row.values.related ? createLink({[role]: row.entity_index}, row.name) : row.name;
  const frame = createFrame(data.thumbnails[`${role}s`]?.[row.entity_index], null, "");
  const cells = columns.map(({key, heading, format}) => {
    const value = row.values[key];
    const cell = createElement("td", {className: format}, value === null ? "–" : FORMATTERS[format](value));
    cell.dataset.heading = heading;
    return cell;
  });
  const label = createElement("div", {}, name, createElement("div", {className: "small"}, row.detail));
  return createElement("tr", {tabIndex: -1},
    createElement("td", {}, createElement("div", {className: "entry"}, frame, label)), cells);
}

function createTableView(role, {columns, rows}) {
  const orders = {}, filters = {};
  if (rows.some(row => row.values.audit === "imitated")) filters.imitated = row => row.values.audit === "imitated";
  for (const {key, heading, format} of columns) {
    if (format === "count" || format === "percent") orders[key] = createDescendingOrder(heading, row => row.values[key]);
    if (key in data.verdicts) filters[key] = row => row.values[key] > 0;
  }
  orders.name = NAME_ORDER;
  const definitions = columns.filter(column => column.definition);
  const renderRows = (shownRows, state) => [
    createNote(definitions.map(({heading, definition}) => [createElement("b", {}, heading), `: ${definition}. `])),
    createElement("table", {className: "figures"},
      createElement("thead", {}, createElement("tr", {},
        createTableHeading("name", capitalize(nouns[role]), "", orders, state),
        columns.map(({key, heading, format}) => createTableHeading(key, heading, format, orders, state)))),
      createElement("tbody", {}, shownRows.map(row => createTableRow(role, columns, row)))),
  ];
  return {role, rows, orders, filters, pageSize: 50, maxPrintCount: Infinity, renderRows};
}

const views = {
  targets: createTargetView(),
  groups: createTableView("group", groupTable),
  samples: createTableView("sample", sampleTable),
};

// Rendering

/** Return the URL's state, with defaults in place of missing or invalid values. */
function resolveState() {
  const state = readState();
  if (!Object.hasOwn(views, state.view)) state.view = "targets";
  const {orders, filters} = views[state.view];
  if (!Object.hasOwn(orders, state.sort)) [state.sort] = Object.keys(orders);
  if (!Object.hasOwn(filters, state.verdict)) delete state.verdict;
  return state;
}

function selectRows(view, state, scope) {
  const terms = splitWords(state.search ?? "");
  return view.rows
    .filter(row => (!scope || scope.includes(row)) && (!state.verdict || view.filters[state.verdict](row)))
    .filter(row => terms.every(term => row.searchText.includes(term)))
    .sort((left, right) => view.orders[state.sort].compare(left, right, state));
}

function formatStatus(view, state, scope, rowCount, shownCount) {
  return [
    shownCount < rowCount && `The first ${formatCount(shownCount)} of`,
    formatCount(rowCount),
    nouns[rowCount === 1 ? view.role : `${view.role}s`],
    view.role === "sample" && `shown for some ${nouns.target}`,
    scope && (state.target ? `named ${scope.name}` : `in which ${scope.name} appears`),
    state.verdict && `with the verdict “${state.verdict}”`,
    state.search && `found by “${state.search}”`,
  ].filter(Boolean).join(" ") + ".";
}

function renderControls(view, state) {
  for (const link of getElement("views").children) {
    link.href = encodeState({view: link.dataset.view, search: state.search, verdict: readState().verdict});
    link.ariaCurrent = link.dataset.view === state.view ? "page" : null;
  }
  const verdictOptions = Object.keys(view.filters).map(verdict => new Option(verdict));
  getElement("verdict").replaceChildren(new Option("Any", ""), ...verdictOptions);
  getElement("sort").replaceChildren(...Object.entries(view.orders).map(([key, {label}]) => new Option(label, key)));
  for (const id of ["search", "verdict", "sort"]) getElement(id).value = state[id] ?? "";
}

function render({isPrinting = false} = {}) {
  const state = resolveState();
  const view = views[state.view];
  const scope = view.role === "target" ? getScope(state) : null;
  const rows = selectRows(view, state, scope);
  const limit = isPrinting && rows.length <= view.maxPrintCount ? Infinity : Number(state.limit) || view.pageSize;
  const shownRows = rows.slice(0, limit);
  renderControls(view, state);
  getElement("count").textContent = formatStatus(view, state, scope, rows.length, shownRows.length);
  getElement("list").replaceChildren(createElement("div", {}, view.renderRows(shownRows, state)));
  getElement("clear").hidden = !scope;
  getElement("more").hidden = getElement("all").hidden = shownRows.length === rows.length;
}

// Events

const listRowElements = () => getElement("list").querySelectorAll("article, .figures tbody tr");

/** Raise the number of shown rows by `count`, and focus the first new one. */
function showMoreRows(count) {
  const shownCount = listRowElements().length;
  navigate(encodeState({...readState(), limit: shownCount + count}), {replace: true});
  listRowElements()[shownCount].focus();
}

function focusList() {
  getElement("explore").scrollIntoView();
  (listRowElements()[0] ?? getElement("count")).focus({preventScroll: true});
}

document.addEventListener("click", event => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(link.getAttribute("href"));
  if (link.id.startsWith("sort-")) getElement(link.id).focus();
  else if (!link.dataset.view) focusList();
});
for (const id of ["search", "verdict", "sort"]) {
  getElement(id).addEventListener("input", ({target}) => {
    navigate(encodeState({...readState(), [id]: target.value, limit: ""}), {replace: id === "search"});
  });
}
getElement("more").addEventListener("click", () => showMoreRows(2 * views[resolveState().view].pageSize));
getElement("all").addEventListener("click", () => showMoreRows(Infinity));
addEventListener("hashchange", () => render());
// Rendering again would close the details that the reader opened, so it happens only if rows are hidden.
addEventListener("beforeprint", () => {
  if (getElement("more").hidden) return;
  render({isPrinting: true});
  addEventListener("afterprint", () => render(), {once: true});
});

render();
getElement("no-script").hidden = true;
getElement("explore").hidden = false;
if (location.hash) getElement("explore").scrollIntoView();
