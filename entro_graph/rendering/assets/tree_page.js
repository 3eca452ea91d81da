document.querySelector("main").append(createTree(data));
