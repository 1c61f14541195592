variable "domain" {
  type = string
}

resource "terraform_data" "database" {
  input = "postgres://db.${var.domain}/hello"
}

output "url" {
  value = terraform_data.database.output
}
