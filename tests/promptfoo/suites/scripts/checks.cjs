module.exports = (output) => output === output.toUpperCase();
