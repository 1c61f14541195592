variable "domain" {
  type = string
}

variable "database_url" {
  type = string
}

variable "greeting" {
  type    = string
  default = "Hello"
}

variable "delay" {
  description = "Seconds that a rollout takes. Raise it to have an apply to interrupt."
  type        = number
  default     = 0
}

resource "terraform_data" "settings" {
  input = {
    database_url = var.database_url
    message      = "${var.greeting} from ${var.domain}"
  }
}

resource "terraform_data" "rollout" {
  input            = "https://app.${var.domain}"
  triggers_replace = [terraform_data.settings.output, var.delay]

  provisioner "local-exec" {
    command = "exec sleep ${var.delay}"
  }
}

output "url" {
  value = terraform_data.rollout.output
}

output "message" {
  value = terraform_data.settings.output.message
}
