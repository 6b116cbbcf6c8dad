// For each line of settings, prints the command line with which sandbox-runtime would apply them. See srt.py.
import { createInterface } from "node:readline";

// srt would let a command write to ~/.claude/debug and ~/.npm/_logs, even where they are shown as read-only.
process.env.HOME = "/nonexistent";

const { SandboxManager } = await import(process.argv[2]);

for await (const line of createInterface({ input: process.stdin })) {
  const { script, shell, settings } = JSON.parse(line);
  try {
    // Not `initialize`, which would start the proxy.
    SandboxManager.updateConfig(settings);
    console.log(JSON.stringify({ command: await SandboxManager.wrapWithSandbox(script, shell) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
