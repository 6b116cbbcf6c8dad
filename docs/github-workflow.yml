# Copy this to .github/workflows/eval.yml and fill in EVALRUNNER_SOURCE.
name: eval

on:
  pull_request:
  push:
    branches: [main] # makes the runs that pull requests are compared with

env:
  # Your copy of evalrunner's repository, pinned to a tag or commit.
  EVALRUNNER_SOURCE: git+https://github.com/OWNER/evalrunner@REF

permissions: {}

concurrency:
  group: eval-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # This job runs the pull request's code, so its token can only read.
  eval:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          path: repo # beside reports/, so that a pull request cannot bring runs of its own
          fetch-depth: 2 # the merge commit, and the base that it was made from
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
      - name: Install evalrunner
        run: uv tool install "evalrunner[openai] @ $EVALRUNNER_SOURCE"
      - name: Install the sandbox # for workspaces. Ubuntu's AppArmor denies it the namespaces that it needs
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0

      # If your app has dependencies, install them here, in repo/.

      - uses: actions/cache/restore@v5
        with:
          path: reports/.refs
          key: evalrunner-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: evalrunner-
      - name: Run and compare
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event_name == 'pull_request' && 'HEAD^1' || 'HEAD' }}
        run: |
          status=0
          evalrunner run repo --against "$BASE" --out reports/evals || status=$?
          if [ ! -f reports/evals/summary.md ]; then exit "$status"; fi
          cat reports/evals/summary.md >> "$GITHUB_STEP_SUMMARY"
          find reports -maxdepth 3 -path 'reports/.refs/*/*' -mtime +30 -exec rm -r {} +
          exit "$status"
      - uses: actions/cache/save@v5 # never from a pull request, whose code could have changed the runs
        if: ${{ !cancelled() && github.event_name == 'push' }}
        with:
          path: reports/.refs
          key: evalrunner-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: eval-reports
          path: reports/evals

  # This job may write to the pull request, so it runs none of its code. A fork's token cannot comment.
  comment:
    needs: eval
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: eval-reports
          path: reports
      - name: Post the comparison
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          RUN_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          { head -c 64000 reports/summary.md; printf '\n[Download the reports](%s)\n' "$RUN_URL"; } > comment.md
          gh pr comment "$PULL_REQUEST" --body-file comment.md --edit-last --create-if-none
