process.on("exit", (code) => console.log("exit", code));
(async () => {
  throw new Error("not saved");
})();
