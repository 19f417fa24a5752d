// Sends a picked folder with each file under its path, and says before sending what the server would have to refuse.

const form = document.querySelector("#skill-upload");
const [single, folder] = form.querySelectorAll("[type=file]");

// The picked folder's own name doesn't count, so it may be a hidden one.
const pathOf = (file) => `./${file.webkitRelativePath.split("/").slice(1).join("/")}`;
const filesInFolder = () => [...folder.files].filter((file) => !/\/(\.|__pycache__\/)/.test(pathOf(file)));

function faultIn(files) {
  const { mostParts, mostBytes } = form.dataset;
  if (files.length > mostParts) return `A folder can have ${mostParts} files at most. Upload it as a zip.`;
  const size = files.reduce((sum, file) => sum + file.size, 0);
  return size > mostBytes ? `That is ${size.toLocaleString()} bytes, and a skill can have ${Number(mostBytes).toLocaleString()}.` : "";
}

form.addEventListener("change", ({ target }) => {
  (target === single ? folder : single).value = "";
  single.setCustomValidity(faultIn([...single.files]));
  folder.setCustomValidity(faultIn(filesInFolder()));
  form.reportValidity();
});

form.addEventListener("formdata", ({ formData }) => {
  for (const file of filesInFolder()) formData.append(pathOf(file), file);
});
