/**
 * Unlike fetch and DOMParser, this never turns a string into markup, which the page's policy forbids.
 * @param {string} url
 * @returns {Promise<XMLHttpRequest>} the request, whether or not it succeeded
 */
export function load(url) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.responseType = "document";
    request.timeout = 30_000;
    request.onloadend = () => resolve(request);
    request.send();
  });
}
