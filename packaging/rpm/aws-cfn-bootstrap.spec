# Many templates run `yum install` or `yum update` of this name at boot. A Provides in cfn-agent is not enough:
# dnf 4 fails an update of a name that no installed package has.
Name: aws-cfn-bootstrap
# Newer than every release of AWS's package, so that none is ever chosen again.
Epoch: 1
Version: %{agent_version}
Release: %{agent_release}
Summary: Empty package that keeps cfn-agent in place of AWS's helper scripts
License: Apache-2.0
BuildArch: noarch
Requires: cfn-agent

%description
This package has no files and is not made by AWS. It lets scripts that install or update aws-cfn-bootstrap
succeed on a host that has cfn-agent.

%files
