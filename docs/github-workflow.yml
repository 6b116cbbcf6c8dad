# Copy this to .github/workflows/eval.yml and fill in the three values under `env`.
name: eval

on:
  pull_request:

env:
  # Your copy of evalrunner's repository, pinned to a tag or commit.
  EVALRUNNER_SOURCE: git+https://github.com/OWNER/evalrunner@REF
  EVAL: evals/inbox-routing/eval.yaml
  # Case files and graders' code, never the app's own files. The base is run on the pull request's copies of these.
  EVAL_FILES: evals/inbox-routing/cases.csv

permissions: {}

concurrency:
  group: eval-${{ github.event.pull_request.number }}
  cancel-in-progress: true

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
          path: head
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

      - name: Check out the base, with the same cases
        run: |
          git -C head worktree add --detach ../base HEAD^1
          read -ra files <<< "$EVAL_FILES"
          git -C base checkout "$(git -C head rev-parse HEAD)" -- "${files[@]}"

      # If your app has dependencies, install them here, in both head/ and base/.

      - name: Run both and compare
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          gates=0 change=0
          evalrunner run "head/$EVAL" --out reports/head || gates=$?
          if [ ! -f reports/head/summary.md ]; then exit "$gates"; fi
          if [ -f "base/$EVAL" ]; then
            evalrunner run "base/$EVAL" --out reports/base || true # the base's own gates decide nothing
            evalrunner compare reports/base reports/head --out reports/comparison || change=$?
            cat reports/comparison/summary.md > reports/comment.md ||
              echo "**No comparison with the base could be made.** The job's log says why." > reports/comment.md
          fi
          { echo; cat reports/head/summary.md; } >> reports/comment.md
          cat reports/comment.md >> "$GITHUB_STEP_SUMMARY"
          exit $(( gates ? gates : change ))

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: eval-reports
          path: reports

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
          { head -c 64000 reports/comment.md; printf '\n[Download the reports](%s)\n' "$RUN_URL"; } > comment.md
          gh pr comment "$PULL_REQUEST" --body-file comment.md --edit-last --create-if-none
