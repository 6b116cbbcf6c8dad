- role: user
  content: "Say: Be {{tone}}. | {{say}}"
