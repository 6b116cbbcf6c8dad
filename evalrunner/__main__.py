from evalrunner.cli import main

try:
    main()
finally:
    # If Ctrl-C once landed inside an exec(), as when a dataclass is made, `python -m` ends by SIGINT in place of our
    # exit code. The next exec() clears that.
    exec("")
