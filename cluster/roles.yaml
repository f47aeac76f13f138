# The two instance roles that cluster.yaml names. Both may use one bucket, and the head may also start and end workers.
#
#   aws cloudformation deploy --template-file cluster/roles.yaml --stack-name lethe-ray \
#       --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=MY_BUCKET
AWSTemplateFormatVersion: "2010-09-09"
Description: Instance roles for a lethe_ray cluster
Parameters:
  Bucket:
    Type: String
    Description: The name of a bucket that exists.
    AllowedPattern: "[a-z0-9.-]{3,63}"
Resources:
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: BucketAccess}]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [{Ref: BucketAccess}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", "ec2:RunInstances"]
                Resource: "*"
              - Effect: Allow
                Action: ["ec2:CreateTags"]
                Resource: "*"
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Effect: Allow
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "*"
                Condition: {StringLike: {"aws:ResourceTag/ray-cluster-name": lethe-ray*}}
              - Effect: Allow
                Action: ["ssm:GetParameters"]
                Resource: {"Fn::Sub": "arn:${AWS::Partition}:ssm:*::parameter/aws/service/deeplearning/*"}
              - Effect: Allow
                Action: ["iam:PassRole"]
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
              - Effect: Allow # an account's first spot instance needs this
                Action: ["iam:CreateServiceLinkedRole"]
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: lethe-ray-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: lethe-ray-worker, Roles: [{Ref: WorkerRole}]}
