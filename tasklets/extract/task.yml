# graph-nerve run extract --each invoices/ -o invoices.xlsx
# For other forms, copy this file and change the fields of `output`.
description: Reads an invoice, a receipt or an order form, and answers with its main fields.
system_prompt: You copy fields from documents. A field that the document lacks is null.
prompt: >
  From the attached document, give the issuer's name, the document's number, its date as
  YYYY-MM-DD, the total to pay, and the currency's three-letter code.
needs_attachment: true

# With no actions, a document that fits takes one request. A longer one is read in parts.
using: []
output:
  type: object
  properties:
    issuer: {type: [string, "null"]}
    number: {type: [string, "null"]}
    date: {type: [string, "null"], format: date}
    total: {type: [number, "null"]}
    currency: {type: [string, "null"]}
  required: [issuer, number, date, total, currency]
