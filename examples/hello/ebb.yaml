version: 1

# Given to each stack that declares the variable.
inputs:
  environment: ebb.environment

stacks:
  network: {}
  database:
    inputs:
      domain: network.domain
  app:
    inputs:
      domain: network.domain
      database_url: database.url
