# Copy this to .github/workflows/eval.yml, and fill in OWNER and REF.
name: eval
on:
  pull_request:
  push: {branches: [main]} # makes the runs that pull requests are compared with
concurrency:
  group: eval-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  eval: # runs the pull request's code, so its token can only read
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v6 # beside reports/, so that a pull request cannot bring runs of its own
        with: {path: repo, fetch-depth: 2, persist-credentials: false}
      - uses: astral-sh/setup-uv@v7
      - run: uv tool install "evalrunner[openai] @ git+https://github.com/OWNER/evalrunner@REF"
      # If your app has dependencies or an index, install and build them here, in repo/.
      - uses: actions/cache/restore@v5
        with: {path: reports/.refs, key: "evalrunner-${{ github.run_id }}", restore-keys: evalrunner-}
      - name: Run and compare
        run: evalrunner run repo --against "$BASE" --out reports/evals
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event_name == 'pull_request' && 'HEAD^1' || 'HEAD' }}
      - name: Show the summary
        if: ${{ !cancelled() }}
        run: cat reports/evals/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Leave out production data # evalrunner lists the files that hold it in a .gitignore in their folder
        id: clean
        if: ${{ !cancelled() }}
        run: |
          mkdir -p reports && rm -f reports/.gitignore
          git -C reports init -q
          git -C reports clean -qdfX -e '!summary.md' -e '!junit.xml'
      - uses: actions/cache/save@v5 # never from a pull request, whose code could have changed the runs
        if: ${{ !cancelled() && steps.clean.outcome == 'success' && github.event_name == 'push' }}
        with: {path: reports/.refs, key: "evalrunner-${{ github.run_id }}-${{ github.run_attempt }}"}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() && steps.clean.outcome == 'success' }}
        with: {name: eval-reports, path: reports/evals}

  comment: # may write to the pull request, so it runs none of its code
    needs: eval
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions: {pull-requests: write}
    steps:
      - uses: actions/download-artifact@v7
        with: {name: eval-reports}
      - run: gh pr comment "$PULL_REQUEST" --body-file summary.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
