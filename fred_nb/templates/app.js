// Collects files, uploads them to the local server, and shows the check's progress and result.
"use strict";
const getElement = id => document.getElementById(id);
const form = getElement("check");
const POLL_INTERVAL_MS = 300;

// Choosing files

/** For each drop zone's id: its files, by relative path. */
const selections = new Map();

/** Return [relative path, file] for each file under a dropped `entry`. */
async function readEntry(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const files = [];
  // `readEntries` returns one batch per call, and an empty batch at the end.
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length;) {
    for (const child of batch) files.push(...await readEntry(child));
  }
  return files;
}

function renderSelection(zone) {
  const {size} = selections.get(zone.id);
  zone.querySelector("output").value = size ? `${size.toLocaleString("en")} file${size === 1 ? "" : "s"}` : "";
  zone.querySelector("button").hidden = !size;
}

function addFiles(zone, files) {
  const selection = selections.get(zone.id);
  const isSameFile = (left, right) => left.size === right.size && left.lastModified === right.lastModified;
  for (const [path, file] of files.filter(([path]) => !/(^|\/)\./.test(path))) {
    let uniquePath = path;
    for (let number = 2; !isSameFile(selection.get(uniquePath) ?? file, file); number++) {
      uniquePath = path.replace(/(\.[^./]*)?$/, ` (${number})$&`);
    }
    selection.set(uniquePath, file);
  }
  renderSelection(zone);
}

for (const zone of document.querySelectorAll(".drop-zone")) {
  selections.set(zone.id, new Map());
  zone.addEventListener("dragover", () => zone.classList.add("active"));
  zone.addEventListener("dragleave", () => zone.classList.remove("active"));
  zone.addEventListener("drop", async ({dataTransfer}) => {
    zone.classList.remove("active");
    const entries = [...dataTransfer.items].map(item => item.webkitGetAsEntry()).filter(Boolean);
    await runReportingErrors(async () => addFiles(zone, (await Promise.all(entries.map(readEntry))).flat()));
  });
  zone.addEventListener("change", ({target}) => {
    addFiles(zone, [...target.files].map(file => [file.webkitRelativePath || file.name, file]));
    target.value = "";
  });
  zone.querySelector("button").addEventListener("click", () => {
    selections.get(zone.id).clear();
    renderSelection(zone);
  });
}
// Without this, the browser would leave the page to show a dropped file.
for (const type of ["dragover", "drop"]) addEventListener(type, event => event.preventDefault());

// Running a check

/** Show `stage`, with a bar at `fraction` of its length, or an indeterminate one. */
function showProgress(stage, fraction) {
  const [status, bar] = getElement("progress").querySelectorAll("span, progress");
  getElement("progress").hidden = false;
  status.textContent = stage;
  if (fraction) bar.value = fraction;
  else bar.removeAttribute("value");
}

/** Send a request, and return its JSON response. Unlike `fetch`, this reports the progress of an upload. */
function requestJson(method, url, body) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), {responseType: "json"});
    request.upload.onprogress = ({loaded, total}) => showProgress("Handing the files to FrED", loaded / total);
    request.onload = () => request.status < 400
      ? resolve(request.response)
      : reject(new Error(request.response?.error ?? request.statusText));
    request.onerror = () => reject(new Error("FrED does not answer. Start it again, or check that the files still exist."));
    request.open(method, url);
    request.send(body);
  });
}

/** Run `action` with the form disabled, and show the message of any error. */
async function runReportingErrors(action) {
  const setDisabled = value => form.querySelectorAll("button").forEach(button => button.disabled = value);
  getElement("error").hidden = true;
  setDisabled(true);
  try {
    await action();
  } catch (error) {
    Object.assign(getElement("error"), {textContent: error.message, hidden: false});
  } finally {
    getElement("progress").hidden = true;
    setDisabled(false);
  }
}

/** Return the form's fields and files, or throw if they exceed the server's limits. */
function buildUpload(submitter) {
  const body = new FormData(form, submitter);
  if (body.has("example")) return body;
  const files = [...selections].flatMap(([field, selection]) => [...selection].map(entry => [field, ...entry]));
  const byteCount = files.reduce((sum, [, , file]) => sum + file.size, 0);
  const {maxBytes, maxCount} = form.dataset;
  if (byteCount > maxBytes || files.length > maxCount) {
    throw new Error(`One check takes up to ${maxCount} files and ${maxBytes / 1e9} GB. Choose fewer.`);
  }
  for (const [field, path, file] of files) body.append(field, file, path);
  return body;
}

function showResult(url, {notes, findings}) {
  const evidenceForm = getElement("evidence").querySelector("form");
  evidenceForm.action = `${url}/evidence`;
  evidenceForm.finding.replaceChildren(...findings.map((label, index) => new Option(label, index)));
  evidenceForm.claimant.value ||= form.artist?.value ?? "";
  getElement("evidence").hidden = !findings.length;
  getElement("notes").replaceChildren(...notes.map(textContent => Object.assign(document.createElement("li"), {textContent})));
  getElement("download").href = `${url}/report?download`;
  getElement("report").contentWindow.location.replace(`${url}/report`);
  getElement("result").hidden = false;
}

/** Show the progress of the check in the URL's fragment until it ends, and then its result. */
async function followCheck() {
  const url = getCheckUrl();
  for (;;) {
    const check = await requestJson("GET", url);
    if (check.error) throw new Error(check.error);
    if (check.is_finished) return showResult(url, check);
    showProgress(check.stage, check.fraction);
    await new Promise(resolve => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}

const getCheckUrl = () => `/api/checks/${encodeURIComponent(location.hash.slice(1))}`;

form.addEventListener("submit", event => {
  event.preventDefault();
  const {submitter} = event;
  // The fields are read before the buttons are disabled, since a disabled button submits no value.
  const upload = Promise.try(buildUpload, submitter);
  runReportingErrors(async () => {
    const {id} = await requestJson("POST", "/api/checks", await upload);
    getElement("result").hidden = true;
    history.replaceState(null, "", `#${id}`);
    await followCheck();
    getElement("result").focus();
  });
});
getElement("discard").addEventListener("click", () => runReportingErrors(async () => {
  await requestJson("DELETE", getCheckUrl());
  location.replace("/");
}));
// The frame takes the height of the report, so that the page has one scroll bar.
getElement("report").addEventListener("load", ({target: frame}) => {
  const {body} = frame.contentDocument;
  body.querySelector("h1")?.remove();
  body.style.paddingTop = 0;
  new frame.contentWindow.ResizeObserver(() => frame.style.height = `${body.offsetHeight + 16}px`).observe(body);
});

if (location.hash) runReportingErrors(followCheck);
