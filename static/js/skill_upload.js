// Uploads a skill's folder, with each file under its path. It checks the server's size limits before sending.

const form = document.querySelector("#skill-upload");
const [single, folder] = form.querySelectorAll("[type=file]");

// The path leaves out the chosen folder's own name, so that folder may be a hidden one.
const pathOf = (file) => `./${file.webkitRelativePath.split("/").slice(1).join("/")}`;
const filesInFolder = () => [...folder.files].filter((file) => !/\/(\.|__pycache__\/)/.test(pathOf(file)));

function errorIn(files) {
  const { maxParts, maxBytes } = form.dataset;
  if (files.length > maxParts) return `A folder can have ${maxParts} files at most. Upload it as a zip.`;
  const size = files.reduce((sum, file) => sum + file.size, 0);
  return size > maxBytes ? `That is ${size.toLocaleString()} bytes, and a skill can have ${Number(maxBytes).toLocaleString()}.` : "";
}

form.addEventListener("change", ({ target }) => {
  (target === single ? folder : single).value = "";
  single.setCustomValidity(errorIn([...single.files]));
  folder.setCustomValidity(errorIn(filesInFolder()));
  form.reportValidity();
});

form.addEventListener("formdata", ({ formData }) => {
  for (const file of filesInFolder()) formData.append(pathOf(file), file);
});
