Transform: AWS::Serverless-2016-10-31
Description: Counts the reports of each of Votinova's sessions

Parameters:
  CodeBucket: { Type: String, Description: The bucket that holds the release's code.zip }
  CodeKey: { Type: String, Description: Its key there }
  AlarmEmail: { Type: String, Default: "" }
  # What a deleted stack left. A first deploy needs none of them.
  KeptLedger: { Type: String, Default: "" }
  KeptSecretArn: { Type: String, Default: "" }
  KeptReceipts: { Type: String, Default: "" }
  KeptCounts: { Type: String, Default: "" }

Conditions:
  IsNew: !Equals [!Ref KeptCounts, ""]

Resources:
  Polls:
    Type: AWS::Serverless::Application
    Properties:
      Location: template.json
      Parameters:
        Name: !Ref AWS::StackName
        CodeBucket: !Ref CodeBucket
        CodeKey: !Ref CodeKey
        AlarmEmail: !Ref AlarmEmail
        TableName: !Ref KeptLedger
        SecretArn: !Ref KeptSecretArn

  Counts:
    Type: AWS::Serverless::SimpleTable
    Condition: IsNew
    # The receipts are kept, so what they vouch for must be too.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain

  Reports:
    Type: AWS::Serverless::Function
    Properties:
      Runtime: nodejs24.x
      CodeUri: src
      Handler: index.handler
      Timeout: 30
      Policies:
        - DynamoDBWritePolicy: { TableName: !If [IsNew, !Ref Counts, !Ref KeptCounts] }
      Environment:
        Variables:
          COUNTS_TABLE: !If [IsNew, !Ref Counts, !Ref KeptCounts]
          # The subscription makes this table: the receiver's name, its own, and a fixed ending.
          VOTINOVA_IDEMPOTENCY_TABLE: !Sub ${Polls.Outputs.ReceiverName}-Reports-VotinovaIdempotency

  ReportsSubscription:
    Type: AWS::Serverless::Application
    Properties:
      Location: subscription.json
      Parameters:
        Receiver: !GetAtt Polls.Outputs.ReceiverName
        ReceiverStack: !Ref Polls
        AlarmTopicArn: !GetAtt Polls.Outputs.AlarmTopicArn
        Name: Reports
        Events: report.ready
        Function: !Ref Reports
        FunctionRole: !Ref ReportsRole
        TableName: !Ref KeptReceipts

Outputs:
  ReceiverStack: { Value: !Ref Polls, Description: The value for --stack }
  WebhookUrl: { Value: !GetAtt Polls.Outputs.WebhookUrl }
  Ledger: { Value: !GetAtt Polls.Outputs.TableName }
  SecretArn: { Value: !GetAtt Polls.Outputs.SecretArn }
  Receipts: { Value: !GetAtt ReportsSubscription.Outputs.ReceiptsTable }
  CountsTable: { Value: !If [IsNew, !Ref Counts, !Ref KeptCounts] }
