def call_api(prompt, options, context):
    print("noise")
    return {"output": f"{prompt} {context['vars']['name']}{options['config']['mark']}"}
