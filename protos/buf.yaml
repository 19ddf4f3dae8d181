version: v2
lint:
  use: [STANDARD, COMMENTS]
  # Jobs return google.longrunning.Operation, and Get and Create return the thing itself.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [WIRE_JSON]
