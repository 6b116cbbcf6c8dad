"""`evalrunner build`. Start at guide.py, which lists the stages."""
