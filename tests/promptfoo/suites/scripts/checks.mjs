export async function hasWord(output, { vars }) {
  return { pass: output.includes(vars.word), score: 0.5, reason: "looked for the word" };
}
