# Packer before 1.7 has the builder built in and rejects this block. There, name image.pkr.hcl instead of the folder.
packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1"
    }
  }
}
