# What draws the report's page in the tests. ./dev installs it into .env.browser/.
channels:
  - conda-forge
dependencies:
  - firefox
  - geckodriver
  # Firefox loads these, and its package does not bring them.
  - alsa-lib
  - gtk3
  - nss
