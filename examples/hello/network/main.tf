variable "environment" {
  type = string
}

resource "terraform_data" "zone" {
  input = "${var.environment}.hello.example"
}

output "domain" {
  value = terraform_data.zone.output
}
