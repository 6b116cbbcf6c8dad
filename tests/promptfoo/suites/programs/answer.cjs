const [prompt, options, context] = process.argv.slice(2);
console.log(`${prompt} ${JSON.parse(context).vars.name}${JSON.parse(options).config.mark}`);
