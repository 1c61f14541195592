#!/usr/bin/env bash
# Prints "KIND ID" for each resource in the stack's moto, of the kinds that examples/shop makes.
# Policies, rules and targets are left out where they cannot exist without their parent.
source "$(dirname "$0")/../lib.sh"

# moto tells services apart by the signature's scope.
call() {
    local service=$1
    shift
    compose exec -T moto curl --fail --silent --show-error --max-time 120 \
        --aws-sigv4 "aws:amz:us-east-1:$service" --user test:test "$@" http://127.0.0.1:5000/
}

# xml KIND SERVICE VERSION ACTION ELEMENT
xml() {
    call "$2" --data "Version=$3&Action=$4" | tr '<' '\n' | sed -n "s/^$5>/$1 /p"
}

# json KIND SERVICE TARGET FILTER [BODY]
json() {
    call "$2" --header "X-Amz-Target: $3" --header 'Content-Type: application/x-amz-json-1.1' \
        --data "${5:-"{}"}" | jq -r "\"$1 \" + $4"
}

{
    xml vpc ec2 2016-11-15 DescribeVpcs vpcId
    xml subnet ec2 2016-11-15 DescribeSubnets subnetId
    xml route-table ec2 2016-11-15 DescribeRouteTables routeTableId
    xml route-table-association ec2 2016-11-15 DescribeRouteTables routeTableAssociationId
    xml security-group ec2 2016-11-15 DescribeSecurityGroups groupId
    xml security-group-rule ec2 2016-11-15 DescribeSecurityGroupRules securityGroupRuleId
    xml db-subnet-group rds 2014-10-31 DescribeDBSubnetGroups DBSubnetGroupName
    xml role iam 2010-05-08 ListRoles RoleName
    xml topic sns 2010-03-31 ListTopics TopicArn
    json event-bus events AWSEvents.ListEventBuses '.EventBuses[].Name'
    json log-group logs Logs_20140328.DescribeLogGroups '.logGroups[].logGroupName'
    json parameter ssm AmazonSSM.DescribeParameters '.Parameters[].Name'
    json repository ecr AmazonEC2ContainerRegistry_V20150921.DescribeRepositories \
        '.repositories[].repositoryName'
    json table dynamodb DynamoDB_20120810.ListTables '.TableNames[]'
    json task-definition ecs AmazonEC2ContainerServiceV20141113.ListTaskDefinitions \
        '.taskDefinitionArns[]' '{"status": "ACTIVE"}'
} | sort --unique
